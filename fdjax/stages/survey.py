"""What identifies each episode. Finding it out reads every file, so the cache remembers it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fdjax.config.settings import Settings
from fdjax.data.episodes import Episode
from fdjax.data.inspection.odd_rows import RowTraits, row_traits
from fdjax.data.marks import kept_marks
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.record import Recording
from fdjax.stages.sharing import pieces, share_out
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest

EPISODES_PER_ENTRY = 128
# Part of every cache key. Raise it with any change to what is remembered.
_REVISION = 2


@dataclass(frozen=True, eq=False)
class Demonstration:
    episode: Episode
    fingerprint: str
    camera_frames: tuple[CameraFrames, ...]
    """One per view."""
    marks: str
    traits: RowTraits

    @property
    def rows(self) -> Sequence[int]:
        return self.camera_frames[0].rows

    @cached_property
    def content(self) -> str:
        return digest(self.fingerprint, [camera_frames.key for camera_frames in self.camera_frames])

    @property
    def family(self) -> str:
        return self.episode.meta.family or self.fingerprint

    @property
    def recording(self) -> Recording:
        return Recording.of(self.episode, self.fingerprint, self.marks)


def survey(
    groups: Sequence[Sequence[Episode]], settings: Settings
) -> Iterator[tuple[Episode, Demonstration | EpisodeError]]:
    """Each group is of one dataset."""
    cache, views = JsonCache(cache_root() / "surveys"), settings.data.cameras or settings.data.features
    parts = [
        (digest(_REVISION, settings.data.rate, [episode.stamp(views) for episode in part]), part)
        for group in groups
        for part in pieces(group, EPISODES_PER_ENTRY)
    ]

    def identity(episode: Episode) -> list[Any]:
        rows, table = tick_rows(episode, settings.model), episode.rows()
        keys = (CameraFrames.of(episode, view, rows).key for view in views)
        return [episode.fingerprint(views), kept_marks(table), row_traits(episode, table), *keys]

    def remember(job: tuple[str, Sequence[Episode]]) -> None:
        key, part = job
        if key not in cache:
            known = {}
            for episode in part:
                # A fault is not remembered: it may be a disk's or a network's.
                with suppress(EpisodeError):
                    known[episode.meta.index] = identity(episode)
            cache.put(key, known)

    new = {key: (key, part) for key, part in parts if key not in cache}
    share_out(cache, new, remember, "Checking episodes")
    for key, part in parts:
        known = cache.get(key)
        for episode in part:
            try:
                rows = tick_rows(episode, settings.model)
                fingerprint, marks, traits, *keys = known.get(str(episode.meta.index)) or identity(episode)
            except EpisodeError as error:
                yield episode, error
                continue
            camera_frames = (
                CameraFrames(episode, view, rows, key) for view, key in zip(views, keys, strict=True)
            )
            yield (
                episode,
                Demonstration(episode, fingerprint, tuple(camera_frames), marks, RowTraits(*traits)),
            )
