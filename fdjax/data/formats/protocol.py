"""What a dataset says about itself, whatever its format."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, field_validator

from fdjax.errors import UserError
from fdjax.storage.sources import Source

MAX_DESCRIPTION_MB = 10
MAX_EPISODE_LIST_MB = 250
MAX_EPISODES = 500_000
MAX_EPISODE_ROWS = 1_000_000


class Feature(BaseModel):
    """A column, by the shape of one row. A camera has the dtype `image` or `video`."""

    dtype: str = ""
    shape: tuple[int, ...] = ()
    names: Any = None
    info: Any = None
    video_info: Any = None

    @field_validator("shape", mode="before")
    @classmethod
    def _listed(cls, shape: object) -> object:
        """A side of unknown size becomes -1."""
        if isinstance(shape, list | tuple):
            return [-1 if side is None else side for side in shape]
        return () if shape is None else [shape]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def is_camera(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        details = [part for part in (self.info, self.video_info) if isinstance(part, dict)]
        return any(part.get("is_depth_map") or part.get("video.is_depth_map") for part in details)

    def flat_names(self) -> tuple[str, ...]:
        """One name per element; empty where the dataset gives none."""
        groups = list(self.names.values()) if isinstance(self.names, dict) else [self.names]
        if isinstance(self.names, dict) and all(isinstance(place, int) for place in groups):
            groups = [sorted(self.names, key=self.names.__getitem__)]
        names = tuple(str(name) for group in groups if isinstance(group, list) for name in group)
        return names if len(names) == self.width else ()


class DatasetInfo(BaseModel):
    fps: float = Field(ge=0.1, le=10_000)
    features: dict[str, Feature]


class VideoPlace(NamedTuple):
    """Where the metadata puts one camera's frames of one episode."""

    file: str
    start: float
    stop: float
    fault: str = ""
    """Why that place cannot be right."""
    twin: int | None = None
    """Another episode that is put at the same place."""
    extent: tuple[float, float] = (0.0, math.inf)
    """From the start of the file's first episode to the stop of its last."""


@dataclass(frozen=True, slots=True)
class EpisodeMeta:
    index: int
    length: int
    task: str = ""
    data_file: str = ""
    """Relative to the dataset."""
    videos: Mapping[str, VideoPlace] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Its entry in the episode list, as stored, without statistics and file pointers."""
    fault: str = ""
    """Why the episode cannot be read at all. Its length is then 0."""

    @property
    def place(self) -> str:
        """Where its rows are, for messages."""
        return self.data_file or "the episode"

    @property
    def family(self) -> str:
        """Shared by a rollout and its perturbed siblings."""
        return self._text("family")

    @property
    def perturbation(self) -> str:
        return self._text("perturbation")

    def _text(self, name: str) -> str:
        return "" if self.fields.get(name) is None else str(self.fields[name])


def fetch_metadata(source: Source, relative: str, max_mb: int = MAX_DESCRIPTION_MB) -> Path:
    if (stamp := source.stamp(relative)) and stamp.size > max_mb * 1_000_000:
        raise UserError(
            f"{relative} of {source} is over {max_mb} MB, the limit for this file. Split the dataset."
        )
    return source.fetch(relative)


def check_episode_count(count: int, source: Source) -> None:
    if count > MAX_EPISODES:
        raise UserError(f"{source} lists more than {MAX_EPISODES:,} episodes, which is the limit. Split it.")
