"""What the reader of a format provides. The built-in readers and those from outside are alike in this."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from fdjax.config.data import DataSettings
from fdjax.data.formats.frames import Frame
from fdjax.data.formats.protocol import DatasetInfo, EpisodeMeta
from fdjax.errors import EpisodeError
from fdjax.storage.files import digest
from fdjax.storage.sources import Source

Columns: TypeAlias = pa.Table | Mapping[str, Any]
"""An Arrow table, or an array for each name."""


class Reader(ABC):
    """Reads one dataset. Its methods may be called from several threads at once."""

    format = ""
    """What `inspect` calls it. Empty: the name of the class."""
    nested = False
    """Whether the dots in its columns' names stand for dictionaries."""
    states_fps = True
    """False if `info.fps` is a guess."""
    other_splits: Sequence[str] = ()

    def __init__(self, source: Source, settings: DataSettings) -> None:
        """A subclass calls this, then sets `info` and `ids`."""
        self.source, self.name = source, source.name
        self.info: DatasetInfo
        self.ids: Collection[int]

    @classmethod
    @abstractmethod
    def recognises(cls, source: Source) -> bool:
        """Whether the folder is a dataset of this format. It should go by the names of the files."""

    @abstractmethod
    def meta(self, index: int) -> EpisodeMeta:
        """The length of the episode with this id, and whatever else is known of it."""

    @abstractmethod
    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> Columns:
        """These columns, with a row for each frame in order. `frame_index` counts from 0 unless given."""

    def frames(self, meta: EpisodeMeta, camera: str, rows: Sequence[int]) -> Iterable[Frame]:
        """The frames of `rows`, which ascend, unless `meta.videos` has the camera. Default: its column."""
        column = self.table(meta, [camera])[camera]
        cells = column.to_pylist() if isinstance(column, pa.ChunkedArray) else column
        frames = [self._frame(cell) for cell in cells]
        if lacking := [row for row, frame in enumerate(frames) if frame is None]:
            raise EpisodeError(f"{camera} in {meta.place} has no PNG or JPEG image at row {lacking[0]}")
        return [frame for row in rows if (frame := frames[row]) is not None]

    def stamp(self, meta: EpisodeMeta) -> object:
        """Changes whenever the episode's rows or frames may have. Default: with any file of the dataset."""
        return self._stamp_of_all_files

    @cached_property
    def _stamp_of_all_files(self) -> str:
        return digest([(name, self.source.stamp(name)) for name in self.source.list()])

    def _frame(self, cell: object) -> Frame | None:
        encoded, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
        if isinstance(encoded, np.ndarray) or (isinstance(encoded, bytes) and encoded):
            return encoded
        if name and isinstance(name, str) and (file := self.source.fetch(name)).is_file():
            return file
        return None
