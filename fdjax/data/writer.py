"""Writing a labelled LeRobot v3.0 dataset."""

import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from av.container import OutputContainer
from jaxtyping import Float

from fdjax.data.labels import Label
from fdjax.data.video import Image
from fdjax.errors import UserError
from fdjax.files import PARTIAL_SUFFIX

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FILES_PER_CHUNK = 1000
_VIDEO_FILE_MB = 200
_PIXELS_PER_EPISODE = 2000
_LABEL_TYPES = {
    "success": pa.bool_(),
    "onset_frame": pa.int64(),
    "category": pa.string(),
    "mode": pa.string(),
}
_QUANTILES = (1, 10, 50, 90, 99)


@contextmanager
def write_dataset(
    out: Path, *, fps: int, joints: Sequence[str], robot_type: str, crf: int = 30
) -> Iterator["DatasetWriter"]:
    """Give a writer whose dataset appears at `out`, a new or empty folder, only if the block finishes."""
    try:
        target = out.resolve()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UserError(f"{out} exists and is not an empty folder. Remove it, or choose another.")
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        partial.mkdir(parents=True)
        writer = DatasetWriter(partial, fps, joints, robot_type, crf)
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

    def __init__(self, root: Path, fps: int, joints: Sequence[str], robot_type: str, crf: int) -> None:
        self._root, self._fps, self._joints, self._robot_type, self._crf = (
            root,
            fps,
            list(joints),
            robot_type,
            crf,
        )
        self._videos: dict[str, _VideoFiles] = {}
        self._tasks: dict[str, int] = {}
        self._episodes: list[dict[str, Any]] = []
        self._rows: list[dict[str, np.ndarray]] = []
        self._frames = 0

    def add(
        self,
        task: str,
        states: Float[np.ndarray, "row joint"],
        actions: Float[np.ndarray, "row joint"],
        videos: Mapping[str, Iterable[Image]],
        label: Label,
    ) -> None:
        """Append an episode. `videos` has a picture for each row under each camera's full key."""
        index, length = len(self._episodes), len(states)
        if not length or not states.shape == actions.shape == (length, len(self._joints)):
            raise ValueError(
                f"States {states.shape} and actions {actions.shape} must be rows of {self._joints}."
            )
        if not index:
            self._videos = {key: _VideoFiles(self._root, key, self._fps, self._crf) for key in videos}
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
        pq.write_table(table, self._root / name)

    def _info(self, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
        features = {
            key: {
                "dtype": v.dtype.name,
                "shape": v.shape[1:] or [1],
                "names": self._joints if v.ndim > 1 else None,
            }
            for key, v in rows.items()
        }
        return {
            "codebase_version": "v3.0",
            "robot_type": self._robot_type,
            "total_episodes": len(self._episodes),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": _VIDEO_FILE_MB,
            "fps": self._fps,
            "splits": {"train": f"0:{len(self._episodes)}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH,
            "features": features | {key: files.feature() for key, files in self._videos.items()},
        }


class _VideoFiles:
    """One camera's files. As in LeRobot, each episode is encoded alone and then joined to those before it."""

    def __init__(self, root: Path, key: str, fps: int, crf: int) -> None:
        self._root, self._key, self._fps, self._crf = root, key, fps, crf
        self._container: OutputContainer | None = None
        self._shape: tuple[int, ...] = ()
        self._files = self._frames = self._bytes = 0
        self.pixels: list[Float[np.ndarray, "pixel 3"]] = []
        """A sample from each episode, from 0 to 1."""

    def append(self, images: Iterable[Image], length: int) -> dict[str, float]:
        """Where the episode now lies, as the episodes table names it."""
        video = np.stack(list(images))
        self._shape = self._shape or video.shape[1:]
        if video.shape != (length, *self._shape):
            raise ValueError(
                f"{self._key} has pictures of shape {video.shape}, not {(length, *self._shape)}."
            )
        pixels = video.reshape(-1, 3)
        self.pixels.append(
            pixels[np.random.default_rng(0).integers(len(pixels), size=_PIXELS_PER_EPISODE)] / 255
        )
        if self._bytes > _VIDEO_FILE_MB * 2**20:
            self.close()
            self._files, self._frames, self._bytes = self._files + 1, 0, 0
        chunk, file = divmod(self._files, _FILES_PER_CHUNK)
        # Under root, SVT-AV1 gives the thread that calls it real-time priority for good.
        with ThreadPoolExecutor(1) as disposable:
            encoded = disposable.submit(self._encode, video).result()
        with av.open(encoded, "r") as episode:
            source = episode.streams.video[0]
            if self._container is None:
                path = self._root / _VIDEO_PATH.format(
                    video_key=self._key, chunk_index=chunk, file_index=file
                )
                path.parent.mkdir(parents=True, exist_ok=True)
                self._container = av.open(str(path), "w")
                self._container.add_stream_from_template(source, opaque=True).time_base = source.time_base
            for packet in episode.demux(source):
                if packet.pts is not None:
                    packet.pts = packet.dts = packet.pts + round(
                        self._frames / (self._fps * packet.time_base)
                    )
                    packet.stream = self._container.streams.video[0]
                    self._bytes += packet.size
                    self._container.mux(packet)
        self._frames += length
        start, stop = (self._frames - length) / self._fps, self._frames / self._fps
        return {"chunk_index": chunk, "file_index": file, "from_timestamp": start, "to_timestamp": stop}

    def feature(self) -> dict[str, Any]:
        height, width, channels = self._shape
        video: dict[str, object] = {"height": height, "width": width, "channels": channels, "fps": self._fps}
        video |= {"codec": "av1", "pix_fmt": "yuv420p", "is_depth_map": False}
        return {
            "dtype": "video",
            "shape": self._shape,
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
        }

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.close()

    def _encode(self, video: Iterable[Image]) -> io.BytesIO:
        # SVT-AV1 writes to stderr itself, past FFmpeg's logging. Level 1 keeps only its errors.
        os.environ.setdefault("SVT_LOG", "1")
        options = {"g": "2", "crf": str(self._crf), "preset": "12", "svtav1-params": "lp=1"}
        encoded = io.BytesIO()
        with av.open(encoded, "w", format="mp4") as container:
            stream = container.add_stream("libsvtav1", self._fps, options)
            assert isinstance(stream, av.VideoStream)
            stream.height, stream.width, stream.pix_fmt = self._shape[0], self._shape[1], "yuv420p"
            for image in video:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            container.mux(stream.encode())
        encoded.seek(0)
        return encoded


def _statistics(values: np.ndarray) -> dict[str, list[Any]]:
    values = values.astype(float) if values.ndim > 1 else values.astype(float)[:, None]
    found = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    found |= {f"q{percent:02d}": np.percentile(values, percent, axis=0) for percent in _QUANTILES}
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
