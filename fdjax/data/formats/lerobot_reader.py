"""The rows of a LeRobot dataset."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from fdjax.config.data import DataSettings
from fdjax.data.formats.columns import whole_numbers
from fdjax.data.formats.lerobot_metadata import INFO, read_episodes, read_info, read_tasks
from fdjax.data.formats.parquet_rows import RowFile, open_rows
from fdjax.data.formats.protocol import EpisodeMeta
from fdjax.data.formats.reader import Reader
from fdjax.errors import EpisodeError
from fdjax.storage.files import digest
from fdjax.storage.sources import Source

_log = logging.getLogger(__name__)

UNREADABLE_LIST = "is not a whole parquet file, as after a crash. The episodes that it listed are left out"


class LeRobotReader(Reader):
    def __init__(self, source: Source, settings: DataSettings) -> None:
        super().__init__(source, settings)
        self.info = self.declared = read_info(source)
        self.format = f"LeRobot v{self.declared.version}"
        self._episodes, self.unreadable_lists = read_episodes(source, self.declared)
        for name in self.unreadable_lists:
            _log.warning("%s of %s %s.", name, source, UNREADABLE_LIST)
        self._episodes_in = Counter(meta.data_file for meta in self._episodes.values() if not meta.fault)
        self._packed = "{episode_index" not in self.declared.data_path
        self.ids = self._episodes.keys()

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return source.stamp(INFO) is not None

    def meta(self, index: int) -> EpisodeMeta:
        meta = self._episodes[index]
        return meta if meta.task or meta.fault else replace(meta, task=self._numbered_task(meta))

    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> pa.Table:
        """Rows are chosen by their own `episode_index`: row ranges are often wrong."""
        file, rows = self._locate(meta)
        if len(rows) != meta.length:
            raise EpisodeError(f"{file.path} has {len(rows)} of its rows, but meta/ says {meta.length}")
        frames = np.arange(len(rows))
        if "frame_index" in file.columns:
            frames = whole_numbers(file.read("frame_index", rows), f"frame_index in {file.path}")
        table = pa.table({name: file.read(name, rows) for name in columns} | {"frame_index": frames})
        if (np.diff(frames) == 1).all():
            return table
        # A video that was left whole has a frame for each number, whichever rows were deleted.
        if (steps := np.diff(np.sort(frames))).min() < 1 or (steps.max() > 1 and not meta.videos):
            raise EpisodeError(
                f"its frame_index in {file.path} skips or repeats, so rows and frames cannot be paired"
            )
        return table.take(np.argsort(frames))

    def stamp(self, meta: EpisodeMeta) -> object:
        return self._shared_stamp, None if self._packed else self.source.stamp(meta.data_file)

    def _locate(self, meta: EpisodeMeta) -> tuple[RowFile, Int[np.ndarray, "row"]]:
        """Converters leave wrong pointers: rows that are not in their file are sought in the others."""
        path = self.source.fetch(meta.data_file)
        absent = not path.is_file() or meta.index not in (open_rows(path).episodes or [meta.index])
        if absent and self._packed and len(holders := self._holders.get(meta.index, [])) == 1:
            path = self.source.fetch(holders[0])
        file = open_rows(path)
        if file.episodes is not None:
            return file, file.episodes.get(meta.index, np.arange(0))
        if self._episodes_in[meta.data_file] > 1:
            raise EpisodeError(f"{path} holds several episodes, but has no column 'episode_index'")
        return file, np.arange(file.footer.num_rows)

    @cached_property
    def _data_files(self) -> list[str]:
        """Those that the metadata names, and the series up to one more, which lagging pointers miss."""
        names = list(self._episodes_in)
        with suppress(LookupError):
            for place in range(len(names) + 1):
                chunk, file = divmod(place, self.declared.chunks_size)
                names.append(self.declared.data_path.format(chunk_index=chunk, file_index=file))
        return sorted(set(names))

    @cached_property
    def _holders(self) -> dict[int, list[str]]:
        holders = defaultdict(list)
        for name in self._data_files:
            with suppress(EpisodeError):
                for index in open_rows(self.source.fetch(name)).episodes or ():
                    holders[index].append(name)
        return holders

    @cached_property
    def _shared_stamp(self) -> str:
        """Of the files that any episode may be read from. A row can name its image instead of holding it."""
        names = list(self._data_files) if self._packed else []
        if any(feature.dtype == "image" for feature in self.info.features.values()):
            names += self.source.list("images")
        return digest([(name, self.source.stamp(name)) for name in names])

    @cached_property
    def _tasks(self) -> dict[int, str]:
        return read_tasks(self.source)

    def _numbered_task(self, meta: EpisodeMeta) -> str:
        """For an entry that does not spell out its task."""
        if len(self._tasks) < 2:
            return next(iter(self._tasks.values()), "")
        for stated in (meta.fields.get("tasks"), meta.fields.get("task_index")):
            number = stated[0] if isinstance(stated, list) and stated else stated
            if isinstance(number, int | float):
                return self._tasks.get(int(number), "")
        try:
            numbers = whole_numbers(self.table(meta, ["task_index"])["task_index"], "task_index")
        except EpisodeError:
            return ""
        return self._tasks.get(int(numbers[0]), "")
