"""Frames as the trunk takes them. Threads decode the pieces of an episode, and of the next, at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, tee
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from fdjax.data.episodes import Episode
from fdjax.data.formats.thumbnails import thumbnails
from fdjax.data.inspection.camera_survey import Survey, survey
from fdjax.data.windows.augment import relit
from fdjax.errors import EpisodeError
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.images import prepare_image
from fdjax.storage.cache import ArrayCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest
from fdjax.storage.threads import read_ahead
from fdjax.training.inference import host_threads

Tag = TypeVar("Tag")

# For each thread.
_READ_AHEAD_BYTES = 48 * 2**20
_PIECE_TICKS = 128


@dataclass(frozen=True)
class CameraFrames:
    """One view of one episode, at the model's rate."""

    episode: Episode
    view: str
    rows: Sequence[int]
    key: str
    """A digest of the frames."""
    copy: int = 0
    """0 as recorded; otherwise which relit copy."""

    @classmethod
    def of(cls, episode: Episode, view: str, rows: Sequence[int]) -> "CameraFrames":
        return cls(episode, view, rows, digest(episode.content(view), list(rows)))

    def relit(self, copy: int) -> "CameraFrames":
        return (
            CameraFrames(self.episode, self.view, self.rows, digest(self.key, copy), copy) if copy else self
        )


class Wanted(NamedTuple):
    frames: CameraFrames
    length: int
    """How many of its first frames."""


@dataclass(eq=False)
class Order(Generic[Tag]):
    tag: Tag
    wanted: list[Wanted]
    error: EpisodeError | None = None
    """Why its frames came to an early end."""
    copies: list[list[Wanted]] = field(init=False)
    """By view. The copies of one are decoded once."""

    def __post_init__(self) -> None:
        views: dict[object, list[Wanted]] = {}
        for one in self.wanted:
            views.setdefault((id(one.frames.episode), one.frames.view, one.length), []).append(one)
        self.copies = list(views.values())


class _Moment(NamedTuple):
    copies: tuple[np.ndarray, ...]
    thumbnail: np.ndarray | None


class Decoder:
    def __init__(self, run: CameraModel) -> None:
        self._run, self._thumbnails = run, ArrayCache(cache_root() / "thumbnails")

    def batches(
        self, orders: Iterable[Order[Tag]], size: int
    ) -> Iterator[tuple[Order[Tag], Wanted | None, np.ndarray | None]]:
        """Each order once alone, then with its frames in batches of `size`. A view's copies take turns."""
        depth = max(
            min(_READ_AHEAD_BYTES // (self._frame_bytes * len(self._run.copies)), 2 * _PIECE_TICKS), 1
        )
        pieces = read_ahead(chain.from_iterable(map(self._pieces, orders)), host_threads(), depth)
        for (order, view), group in groupby(pieces, lambda pair: pair[0]):
            if view is None:
                yield order, None, None
                continue
            moments = chain.from_iterable(items for _, items in group)
            (first, length), small = order.copies[view][0], []
            while (chunk := list(islice(moments, size))) and order.error is None:
                small += [moment.thumbnail for moment in chunk if moment.thumbnail is not None]
                for place, wanted in enumerate(order.copies[view]):
                    yield order, wanted, np.stack([moment.copies[place] for moment in chunk])
            if len(small) == length == len(first.rows) and not first.copy:
                self._thumbnails.write(first.key, [np.stack(small)], length)

    def survey(self, camera_frames: CameraFrames) -> Survey:
        """From the thumbnails that decoding it has left, if it has."""
        episode, rows = camera_frames.episode, camera_frames.rows
        if camera_frames.key in self._thumbnails:
            small = self._thumbnails.read(camera_frames.key)
        else:
            small = thumbnails(episode.images(camera_frames.view, rows))
        return survey(small, episode.rows().at(rows), self._run.settings.data.rate)

    def frames(self, camera_frames: CameraFrames, start: int, stop: int) -> Iterator[np.ndarray]:
        """As recorded: resized images, or the precomputed features that replace the trunk."""
        episode, view, rows = camera_frames.episode, camera_frames.view, camera_frames.rows[start:stop]
        if not rows:
            return iter(())
        if self._run.record.trunk is None:
            return map(self._checked, episode.features(view, rows))
        side = self._run.settings.trunk.image_size
        return (prepare_image(image, side) for image in episode.images(view, rows))

    def _pieces(self, order: Order[Tag]) -> Iterator[tuple[tuple[Order[Tag], int | None], Iterator[_Moment]]]:
        yield (order, None), iter(())
        try:
            for view, copies in enumerate(order.copies):
                frames, count = copies[0]
                for piece in frames.episode.pieces(frames.view, frames.rows[:count], _PIECE_TICKS):
                    yield (order, view), self._moments(order, [each.frames for each in copies], piece)
        except EpisodeError as error:
            order.error = error

    def _moments(self, order: Order[Tag], copies: Sequence[CameraFrames], piece: range) -> Iterator[_Moment]:
        try:
            recorded = tee(self.frames(copies[0], piece.start, piece.stop), len(copies))
            lit = (
                relit(frames, int(each.key[:8], 16), piece.start) if each.copy else frames
                for each, frames in zip(copies, recorded, strict=True)
            )
            for frames in zip(*lit, strict=True):
                yield _Moment(frames, thumbnails(frames[:1])[0] if self._run.record.trunk else None)
        except EpisodeError as error:
            order.error = order.error or error

    @property
    def _frame_bytes(self) -> int:
        record, side = self._run.record, self._run.settings.trunk.image_size
        return 4 * math.prod(record.feature_shape) if record.trunk is None else 3 * side**2

    def _checked(
        self, features: Float[np.ndarray, "rows columns feature"]
    ) -> Float[np.ndarray, "rows columns feature"]:
        expected = self._run.record.feature_shape
        if features.shape != expected:
            raise EpisodeError(f"its features have shape {features.shape}, where the run takes {expected}")
        if not np.isfinite(features).all():
            raise EpisodeError("its features are not finite")
        return features
