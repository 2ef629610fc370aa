"""A dataset in memory. It refers to the caller's arrays, and reads them as they are at that moment."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Shaped

from fdjax.config.data import DataSettings
from fdjax.data.formats.frames import Frame, array_digest
from fdjax.data.formats.protocol import DatasetInfo, EpisodeMeta
from fdjax.data.formats.reader import Columns, Reader
from fdjax.storage.files import digest
from fdjax.storage.snapshots import Stamp
from fdjax.storage.sources import Source

NOWHERE = Path(os.devnull)
"""A path that no file lies in."""


class ArrayEpisode(NamedTuple):
    meta: EpisodeMeta
    columns: Mapping[str, Any]
    cameras: Mapping[str, Any]


@dataclass(frozen=True)
class Arrays(Source):
    """A source without files."""

    info: DatasetInfo = field(compare=False, repr=False)
    episodes: Sequence[ArrayEpisode] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.name} (in memory)"

    @property
    def location(self) -> str:
        return ""

    def fetch(self, relative: str) -> Path:
        return NOWHERE / relative

    def stamp(self, relative: str) -> Stamp | None:
        return None

    def entries(self, folder: str = "") -> tuple[Sequence[str], Sequence[str]]:
        return (), ()

    def child(self, relative: str) -> Self:
        raise NotADirectoryError(relative)


class ArrayReader(Reader):
    format = "arrays in memory"

    def __init__(self, source: Source, settings: DataSettings) -> None:
        super().__init__(source, settings)
        assert isinstance(source, Arrays)
        self.info, self.ids, self._episodes = source.info, range(len(source.episodes)), source.episodes

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return isinstance(source, Arrays)

    def meta(self, index: int) -> EpisodeMeta:
        return self._episodes[index].meta

    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> Columns:
        held = self._episodes[meta.index].columns
        return {name: to_numpy(held[name]) for name in columns if name in held}

    def frames(self, meta: EpisodeMeta, camera: str, rows: Sequence[int]) -> Iterator[Frame]:
        frames = self._episodes[meta.index].cameras[camera]
        return (to_numpy(frames[int(row)]) for row in rows if row < len(frames))

    def stamp(self, meta: EpisodeMeta) -> object:
        """Of the content, and never remembered: nothing else shows that an array was changed in place."""
        _, columns, cameras = self._episodes[meta.index]
        return digest(
            {name: array_digest(to_numpy(values)) for name, values in columns.items()},
            {name: [array_digest(to_numpy(frame)) for frame in frames] for name, frames in cameras.items()},
        )


def to_numpy(values: Any) -> Shaped[np.ndarray, "..."]:
    """From NumPy, PyTorch, JAX or lists of these. An array on the CPU is not copied."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_numpy(item) for item in values]
    elif hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if "bfloat16" in str(values.dtype) else values).numpy()
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
