"""Which of an episode's video frames belongs to each of its rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fdjax.data.formats.video_index import Stretch, VideoIndex
from fdjax.errors import EpisodeError

_HARMLESS_SECONDS = 0.15
_OFF_THE_GRID = 0.05


class RowNumbers(NamedTuple):
    """What the rows themselves say of their frames."""

    frame_index: Int[np.ndarray, "row"]
    timestamp: Float[np.ndarray, "row"] | None = None


def paired(
    stretch: Stretch, index: VideoIndex, rows: RowNumbers | None, by_motion: Callable[[], int]
) -> Int[np.ndarray, "row"]:
    """Where the numbers leave frames to spare, `by_motion` says how many of those are in front."""
    length, count = stretch.length, len(index.stamps)
    if count < length:
        raise EpisodeError(f"{stretch.path} has {count} frames for the episode's {length} rows")
    frames, spare = _numbered(rows, length, stretch.fps), (count - length) / stretch.fps
    if (timed := _by_time(stretch, index, frames)) is not None:
        return timed
    if frames[-1] >= count and rows is not None and np.ptp(rows.frame_index) >= length:
        raise EpisodeError(
            f"its frame_index skips or repeats, and {stretch.path} has only {count} frames, so rows and "
            "frames cannot be paired"
        )
    # Numbers that run past the video count through the dataset, or the video was cut along with the rows.
    if not length <= frames[-1] < count:
        frames = np.arange(length)
        _check_gaps(stretch, index.stamps, length)
        frames += by_motion() if spare > _HARMLESS_SECONDS else 0
    _check_gaps(stretch, index.stamps, int(frames[-1]) + 1)
    return frames


def _numbered(rows: RowNumbers | None, length: int, fps: float) -> Int[np.ndarray, "length"]:
    """Each row's place in the recording, which deleting other rows does not change."""
    if rows is None:
        return np.arange(length)
    if rows.frame_index[-1] >= length or rows.timestamp is None:
        return rows.frame_index
    # A wall clock drifts, and says nothing.
    places = rows.timestamp * fps
    exact = np.abs(places - places.round()).max() < _OFF_THE_GRID and (np.diff(places) > 0.5).all()
    return places.round().astype(np.int64) if exact and places[0] > -0.5 else rows.frame_index


def _by_time(
    stretch: Stretch, index: VideoIndex, numbers: Int[np.ndarray, "row"]
) -> Int[np.ndarray, "row"] | None:
    """Only where a longer video has a higher rate than the rows, as when a converter thinned those."""
    count, seconds = len(index.stamps), (np.array(index.stamps) - index.stamps[0]) * index.unit
    rate = (count - 1) / seconds[-1] if seconds[-1] > 0 else stretch.fps
    drift = (rate / stretch.fps - 1) * stretch.length
    if drift < 1 or count - stretch.length < drift / 2:
        return None
    times = (numbers if numbers[-1] / stretch.fps < count / rate else np.arange(len(numbers))) / stretch.fps
    if abs(seconds[-1] - times[-1]) > _HARMLESS_SECONDS + 1 / stretch.fps:
        raise EpisodeError(
            f"{stretch.path} has {count} frames at {rate:.3g} fps for {stretch.length} rows at "
            f"{stretch.fps:g} fps, so they cannot be paired"
        )
    return np.searchsorted((seconds[1:] + seconds[:-1]) / 2, times)


def _check_gaps(stretch: Stretch, stamps: list[int], used: int) -> None:
    """After a dropped frame, each later one would be paired with the row before its own."""
    gaps = np.diff(stamps[:used])
    if not len(gaps):
        return
    steps = gaps / max(np.quantile(gaps, 0.5, method="lower"), 1)
    # Stamps from a wall clock are uneven throughout. With a frame for each row, none is missing.
    if len(stamps) == stretch.length and np.abs(steps - steps.round()).max() > 0.1:
        return
    if (steps > 1.5).any():
        raise EpisodeError(
            f"{stretch.path} skips a frame after row {(steps > 1.5).argmax()}, so later frames and rows "
            "cannot be paired"
        )
