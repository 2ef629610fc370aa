"""Per-frame values as `scores/<name>.parquet` in a dataset, where LeRobot's `load_scores` finds them."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Int, Shaped

from fdjax.data.dataset import Dataset
from fdjax.data.episodes import Episode
from fdjax.data.formats.lerobot_reader import LeRobotReader
from fdjax.errors import UserError
from fdjax.storage.files import atomic
from fdjax.storage.sources import Folder

_PREFIX = "lerobot.scores."
_PRODUCER = {"producer": "fdjax"}


class FrameValues(NamedTuple):
    episode: Episode
    rows: Int[np.ndarray, "row"]
    """Ascending positions in the episode, from 0. Frames without a row count as not scored."""
    columns: Mapping[str, Shaped[np.ndarray, "row"]]
    """Numbers or booleans, since LeRobot turns every column into floats. The same for each episode."""


class LeRobotScores:
    """Making one refuses, before any work is done, a dataset or a name that cannot take the file."""

    def __init__(self, dataset: Dataset, name: str, repo_id: str | None = None) -> None:
        """LeRobot loads the file only under the same `repo_id`. Default: the path's last two folders."""
        reader = dataset.reader
        if not isinstance(reader, LeRobotReader) or reader.declared.major != "3":
            raise UserError(
                f"LeRobot keeps scores only in v3 datasets, and {dataset} is {reader.format}. Convert it."
            )
        if not isinstance(dataset.source, Folder):
            raise UserError(f"{dataset} is not a local folder. Download it to write scores into it.")
        if not re.fullmatch(r"\w[\w .+-]*", name):
            raise UserError(f"{name!r} cannot name a scores file. Use letters, digits, - and _.")
        self.path = dataset.root / "scores" / f"{name.removesuffix('.parquet')}.parquet"
        self.repo_id = repo_id or "/".join(dataset.root.resolve().parts[1:][-2:])
        if self.path.exists() and not _is_ours(self.path):
            raise UserError(f"{self.path} exists and was not written by fdjax. Choose another name.")
        episodes = [episode.meta for episode in dataset.episodes()]
        if lacking := [
            meta.index
            for meta in episodes
            if not meta.fault and meta.fields.get("dataset_from_index") is None
        ]:
            raise UserError(
                f"LeRobot places scores by dataset_from_index, which episode {lacking[0]} of {dataset} "
                "lacks. Repair the episodes table."
            )
        self._identity = {
            "repo_id": self.repo_id,
            "revision": None,
            "total_episodes": reader.declared.total_episodes or len(episodes),
            "total_frames": reader.declared.total_frames or sum(meta.length for meta in episodes),
        }

    def write(self, episodes: Iterable[FrameValues], info: Mapping[str, object]) -> None:
        """`info` says, in JSON values, how they were made. The file is replaced whole or not at all."""
        metadata = {
            f"{_PREFIX}format": "lerobot.scores",
            f"{_PREFIX}schema_version": "1",
            f"{_PREFIX}dataset": json.dumps(self._identity, sort_keys=True),
            f"{_PREFIX}info": json.dumps({**info, **_PRODUCER}, sort_keys=True),
        }
        with ExitStack() as stack:
            writer = None
            for table in (_table(values) for values in episodes if len(values.rows)):
                if writer is None:
                    partial = stack.enter_context(atomic(self.path))
                    writer = stack.enter_context(
                        pq.ParquetWriter(partial, table.schema.with_metadata(metadata))
                    )
                # LeRobot merges files only if each episode is one row group.
                writer.write_table(table, row_group_size=len(table))


def _table(values: FrameValues) -> pa.Table:
    meta, rows = values.episode.meta, np.asarray(values.rows, np.int64)
    keys = {
        "index": int(meta.fields["dataset_from_index"]) + rows,
        "episode_index": np.full(len(rows), meta.index, np.int64),
        "frame_index": rows,
    }
    return pa.table(keys | {name: values.columns[name] for name in sorted(values.columns)})


def _is_ours(path: Path) -> bool:
    try:
        info = json.loads((pq.read_schema(path).metadata or {})[f"{_PREFIX}info".encode()])
    except (pa.ArrowException, OSError, KeyError, ValueError):
        return False
    return isinstance(info, dict) and _PRODUCER.items() <= info.items()
