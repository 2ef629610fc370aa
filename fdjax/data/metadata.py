"""The meta/ folder of a LeRobot dataset, v2.0 to v3.0, as one description."""

import json
import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from fdjax.config.loading import describe
from fdjax.data.video import VideoSpan
from fdjax.errors import UserError
from fdjax.files import read_json, read_text


class Feature(BaseModel):
    dtype: str
    shape: tuple[int, ...] = ()
    names: Any = None

    def flat_names(self) -> tuple[str, ...]:
        """One name per element; empty where the dataset gives none."""
        groups = self.names.values() if isinstance(self.names, dict) else [self.names]
        names = tuple(str(name) for group in groups if isinstance(group, list) for name in group)
        return names if len(names) == math.prod(self.shape) else ()


class Info(BaseModel):
    codebase_version: str | float
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, gt=0)


@dataclass(frozen=True)
class EpisodeMeta:
    index: int
    length: int
    task: str
    data_file: Path
    videos: dict[str, VideoSpan]
    labels: dict[str, Any]
    """The label columns of the episodes table, as stored."""


def read_metadata(root: Path) -> tuple[Info, dict[int, EpisodeMeta]]:
    path = root / "meta" / "info.json"
    if not root.is_dir():
        raise UserError(f"{root} is not a LeRobot dataset: there is no such folder. Check the path.")
    if not path.is_file():
        raise UserError(
            f"{root} is not a LeRobot dataset: {path} is missing. Give the folder that holds meta/."
        )
    stored = read_json(path)
    if isinstance(stored, dict) and stored.get("storage_format") == "lance":
        raise UserError(f"{root} uses the lance storage format. Convert it to parquet and mp4 with LeRobot.")
    try:
        info = Info.model_validate(stored)
    except ValidationError as error:
        raise UserError(f"{path} is incomplete or wrong: {describe(error)}.") from None
    major = str(info.codebase_version).lstrip("v").split(".")[0]
    if major not in ("2", "3"):
        raise UserError(f"{root} is LeRobot {info.codebase_version}. Convert it to v2.0, v2.1 or v3.0.")
    try:
        rows = _table_rows(root) if major == "3" else _jsonl_rows(root)
        episodes = _episodes(root, info, rows)
    except KeyError as error:
        raise UserError(f"The episode list in {path.parent} lacks {error}. Repair the metadata.") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise UserError(f"The metadata in {path.parent} has a bad value ({error}). Repair it.") from None
    if not episodes:
        raise UserError(f"{root} lists no episodes. Record some, or check the path.")
    return info, episodes


def _jsonl_rows(root: Path) -> list[dict[str, Any]]:
    return [
        json.loads(line) for line in read_text(root / "meta" / "episodes.jsonl").split("\n") if line.strip()
    ]


def _table_rows(root: Path) -> list[dict[str, Any]]:
    rows = []
    for path in sorted((root / "meta" / "episodes").glob("chunk-*/file-*.parquet")):
        try:
            columns = [name for name in pq.read_schema(path).names if not name.startswith("stats")]
            rows += pq.read_table(path, columns=columns).to_pylist()
        except pa.ArrowException:
            raise UserError(f"{path} is not a whole parquet file. Restore it from a good copy.") from None
    return rows


def _episodes(root: Path, info: Info, rows: list[dict[str, Any]]) -> dict[int, EpisodeMeta]:
    cameras = [key for key, feature in info.features.items() if feature.dtype == "video"]
    starts: dict[Path, list[float]] = defaultdict(list)
    for row in rows:
        for key in cameras:
            starts[_video_file(root, info, row, key)].append(
                float(row.get(f"videos/{key}/from_timestamp", 0))
            )
    for times in starts.values():
        times.sort()

    episodes: dict[int, EpisodeMeta] = {}
    for row in rows:
        index, length = int(row["episode_index"]), int(row["num_frames" if "num_frames" in row else "length"])
        videos = {}
        for key in cameras:
            file = _video_file(root, info, row, key)
            start = float(row.get(f"videos/{key}/from_timestamp", 0))
            # Whatever to_timestamp claims, an episode ends where the next in its file begins.
            following = starts[file][bisect_right(starts[file], start) :][:1]
            stop = min([float(row.get(f"videos/{key}/to_timestamp", math.inf)), *following])
            videos[key] = VideoSpan(file, start, stop, length, info.fps)
        tasks = row.get("tasks") or [""]
        episode = EpisodeMeta(
            index=index,
            length=length,
            task=str(tasks if isinstance(tasks, str) else tasks[0]),
            data_file=root / info.data_path.format(**_fields(info, row, "data")),
            videos=videos,
            labels={
                name: row[name] for name in ("success", "onset_frame", "category", "mode") if name in row
            },
        )
        if episodes.setdefault(index, episode) != episode:
            raise UserError(
                f"{root} lists episode {index} twice, differently. Remove the wrong entry from meta/."
            )
    return episodes


def _video_file(root: Path, info: Info, row: dict[str, Any], key: str) -> Path:
    if info.video_path is None:
        raise KeyError("video_path")
    return root / info.video_path.format(video_key=key, **_fields(info, row, f"videos/{key}"))


def _fields(info: Info, row: dict[str, Any], prefix: str) -> dict[str, int]:
    """What the path templates of either version may ask for."""
    index = int(row["episode_index"])
    pointers = {
        name: int(row[f"{prefix}/{name}"])
        for name in ("chunk_index", "file_index")
        if f"{prefix}/{name}" in row
    }
    return {"episode_index": index, "episode_chunk": index // info.chunks_size, **pointers}
