"""Writing a labelled LeRobot v3.0 dataset."""

import csv
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Float, Shaped

from fdjax.data.formats.video import Image
from fdjax.data.labels import Label
from fdjax.data.writing.video_files import FILES_PER_CHUNK, VIDEO_FILE_MB, VIDEO_PATH, VideoFiles
from fdjax.errors import UserError
from fdjax.storage.files import PARTIAL_SUFFIX

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_ROWS_PER_GROUP = 2048
_LABEL_TYPES = {
    "success": pa.bool_(),
    "onset_frame": pa.int64(),
    "category": pa.string(),
    "mode": pa.string(),
}
_QUANTILES = (1, 10, 50, 90, 99)


@contextmanager
def write_dataset(
    out: Path,
    *,
    fps: int,
    joints: Sequence[str],
    robot_type: str,
    crf: int = 30,
    actions: Sequence[str] | None = None,
) -> Iterator["DatasetWriter"]:
    """Give a writer whose dataset appears at `out`, a new or empty folder, only if the block finishes.

    `actions` names an action's numbers, if they are not the `joints`.
    """
    names = {"observation.state": list(joints), "action": list(actions or joints)}
    try:
        target = out.resolve()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UserError(f"{out} exists and is not an empty folder. Remove it, or choose another.")
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        partial.mkdir(parents=True)
        writer = DatasetWriter(partial, fps, names, robot_type, crf)
        try:
            yield writer
            writer.finish()
            partial.replace(target)
        finally:
            try:
                writer.close()
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot write {out}: {error.strerror}. Choose another folder, or make room."
        ) from None


class DatasetWriter:
    """Videos go to disk as episodes arrive. The rows, which are small, are kept until `finish`."""

    def __init__(
        self, root: Path, fps: int, names: Mapping[str, list[str]], robot_type: str, crf: int
    ) -> None:
        self._root, self._fps, self._names, self._robot_type, self._crf = root, fps, names, robot_type, crf
        self._videos: dict[str, VideoFiles] = {}
        self._tasks: dict[str, int] = {}
        self._episodes: list[dict[str, Any]] = []
        self._rows: list[dict[str, np.ndarray]] = []
        self._frames = 0

    def add(
        self,
        task: str,
        states: Float[np.ndarray, "row joint"],
        actions: Float[np.ndarray, "row action"],
        videos: Mapping[str, Iterable[Image]],
        label: Label,
        columns: Mapping[str, Shaped[np.ndarray, "row ..."]] | None = None,
        fields: Mapping[str, int | str] | None = None,
    ) -> None:
        """Append an episode. `videos` has a picture for each row under each camera's full key.

        `columns` are further numbers or vectors for each row, and `fields` go into the episodes table.
        """
        index, length = len(self._episodes), len(states)
        if not length or [states.shape, actions.shape] != [(length, len(n)) for n in self._names.values()]:
            raise ValueError(
                f"States {states.shape} and actions {actions.shape} must be rows of {self._names}."
            )
        if not index:
            self._videos = {key: VideoFiles(self._root, key, self._fps, self._crf) for key in videos}
        if videos.keys() != self._videos.keys():
            raise ValueError(f"Episode {index} has cameras {list(videos)}, not {list(self._videos)}.")
        frames = np.arange(length)
        rows: dict[str, np.ndarray] = {
            "action": actions.astype(np.float32),
            "observation.state": states.astype(np.float32),
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(length, index),
            "index": self._frames + frames,
            "task_index": np.full(length, self._tasks.setdefault(task, len(self._tasks))),
        }
        if taken := rows.keys() & (columns or {}).keys():
            raise UserError(f"Every dataset has a column {min(taken)} of its own. Give yours another name.")
        rows |= columns or {}
        if index and _shapes(rows) != _shapes(self._rows[0]):
            raise UserError(
                f"Episode {index} has the columns {_shapes(rows)}, but the first had "
                f"{_shapes(self._rows[0])}. Give every episode the same."
            )
        episode = {
            "episode_index": index,
            "tasks": [task],
            "length": length,
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + length,
            **{
                f"{table}/{name}_index": 0
                for table in ("data", "meta/episodes")
                for name in ("chunk", "file")
            },
            **{name: getattr(label, name) for name in _LABEL_TYPES},
            **(fields or {}),
        }
        statistics = {key: _statistics(values) for key, values in rows.items()}
        for key, files in self._videos.items():
            episode |= {
                f"videos/{key}/{name}": value for name, value in files.append(videos[key], length).items()
            }
            statistics[key] = _pixel_statistics(files.pixels[-1], length)
        episode |= {
            f"stats/{key}/{name}": value for key, of in statistics.items() for name, value in of.items()
        }
        self._episodes.append(episode)
        self._rows.append(rows)
        self._frames += length

    def finish(self) -> None:
        if not self._episodes:
            raise ValueError("A dataset needs at least one episode.")
        self.close()
        rows = {key: np.concatenate([episode[key] for episode in self._rows]) for key in self._rows[0]}
        columns = {
            key: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if values.ndim > 1
            else values
            for key, values in rows.items()
        }
        self._write_table(_DATA_PATH.format(chunk_index=0, file_index=0), pa.table(columns))
        listed = {
            name: pa.array([episode[name] for episode in self._episodes], _LABEL_TYPES.get(name))
            for name in self._episodes[0]
        }
        self._write_table("meta/episodes/chunk-000/file-000.parquet", pa.table(listed))
        self._write_table("meta/tasks.parquet", _tasks_table(self._tasks))
        statistics = {key: _statistics(values) for key, values in rows.items()}
        for key, files in self._videos.items():
            statistics[key] = _pixel_statistics(np.concatenate(files.pixels), self._frames)
        for name, content in (("info", self._info(rows)), ("stats", statistics)):
            (self._root / "meta" / f"{name}.json").write_text(json.dumps(content, indent=2), encoding="utf-8")
        with (self._root / "labels.csv").open("w", newline="", encoding="utf-8") as file:
            labels = csv.DictWriter(
                file, ["episode_index", *_LABEL_TYPES], extrasaction="ignore", lineterminator="\n"
            )
            labels.writeheader()
            labels.writerows({**episode, "success": int(episode["success"])} for episode in self._episodes)

    def close(self) -> None:
        for files in self._videos.values():
            files.close()

    def _write_table(self, name: str, table: pa.Table) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        # A reader of one episode skips the other groups.
        pq.write_table(table, self._root / name, row_group_size=_ROWS_PER_GROUP)

    def _info(self, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
        features = {
            key: {
                "dtype": v.dtype.name,
                "shape": v.shape[1:] or [1],
                "names": self._names.get(key),
            }
            for key, v in rows.items()
        }
        return {
            "codebase_version": "v3.0",
            "robot_type": self._robot_type,
            "total_episodes": len(self._episodes),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": VIDEO_FILE_MB,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": _DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": features | {key: files.feature() for key, files in self._videos.items()},
        }


def _shapes(rows: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {key: values.shape[1:] for key, values in rows.items()}


def _statistics(values: np.ndarray) -> dict[str, list[Any]]:
    values = values.astype(float) if values.ndim > 1 else values.astype(float)[:, None]
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    quantiles = np.percentile(values, _QUANTILES, axis=0)
    found |= {f"q{percent:02d}": value for percent, value in zip(_QUANTILES, quantiles, strict=True)}
    return {name: value.tolist() for name, value in found.items()} | {"count": [len(values)]}


def _pixel_statistics(pixels: Float[np.ndarray, "pixel 3"], frames: int) -> dict[str, list[Any]]:
    return _statistics(pixels[:, :, None, None]) | {"count": [frames]}


def _tasks_table(tasks: Mapping[str, int]) -> pa.Table:
    """LeRobot reads this with pandas, and expects the text as the index."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ]
    pandas = json.dumps({"index_columns": ["task"], "column_indexes": [], "columns": columns})
    return pa.table({"task_index": list(tasks.values()), "task": list(tasks)}, metadata={"pandas": pandas})
