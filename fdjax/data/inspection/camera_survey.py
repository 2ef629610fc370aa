"""What a camera shows over one episode: nothing, the same frame again, or a view that moves as a whole."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from fdjax.data.episodes import Rows
from fdjax.data.formats.lag import lags
from fdjax.data.formats.thumbnails import SIDE, Thumbnails

MOVING_SHARE = 0.6
"""A camera on the arm changes nearly all of its picture, and a fixed one only where the arm passes."""

# In grey levels of 255.
_FLAT, _CODEC_NOISE, _CHANGE = 2, 1, 5
_LOOK_SIDE = 4


class Survey(NamedTuple):
    """In JSON values."""

    blank: float
    """The share of the frames that are of one colour."""
    repeated: float
    """The share of the frames, while the arm moves fast, that show the picture before them again."""
    changing: float
    """The share of the picture that changes over the episode."""
    brightness: float
    """That nine tenths of the picture stay below."""
    look: list[float]
    """The mean picture, very small."""
    travel: float
    """Of the joints, in their own units. Some recorders keep the last episode's state in the first row."""
    best_lag: float = 0.0
    lag: float = 0.0
    """The seconds by which the picture trails the joints: as fits best, and where that is plain."""


def survey(pictures: Thumbnails, rows: Rows | None, fps: float) -> Survey:
    """Of a picture for each of the `rows`, which come at `fps`."""
    cells, look = _grey(pictures), pictures.reshape(-1, *(_LOOK_SIDE, SIDE // _LOOK_SIDE) * 2, 3)
    return Survey(
        *blank_and_repeated(pictures, rows),
        _changing(cells[np.ptp(cells, axis=1) > _FLAT]),
        float(np.quantile(pictures.max(axis=-1), 0.9)),
        look.mean(axis=(0, 2, 4)).ravel().round().tolist(),
        float(np.ptp(rows.states[len(rows.states) > 1 :], axis=0).mean()) if rows else 0.0,
        *(lags(pictures, rows.states, fps) if rows else ()),
    )


def blank_and_repeated(pictures: Thumbnails, rows: Rows | None) -> tuple[float, float]:
    cells = _grey(pictures)
    blank = np.ptp(cells, axis=1) <= _FLAT
    fast = np.zeros(len(cells) - 1, bool) if rows is None else _fast(rows) & ~blank[1:]
    return float(blank.mean()), float(_repeats(cells)[fast].mean()) if fast.any() else 0.0


def _grey(pictures: Thumbnails) -> UInt8[np.ndarray, "row cell"]:
    return np.rint(pictures.mean(axis=-1)).astype(np.uint8).reshape(len(pictures), -1)


def _fast(rows: Rows) -> Bool[np.ndarray, "row-1"]:
    """By the joints around each step, since they may be repeated along with the picture."""
    travel = np.ptp(rows.states, axis=0)
    steps = (np.abs(np.diff(rows.states, axis=0))[:, travel > 0] / travel[travel > 0]).sum(axis=1)
    repeated = (steps == 0) & np.diff(rows.actions, axis=0).any(axis=1)
    speed = (
        np.where(repeated, sliding_window_view(np.pad(steps, 3), 7).max(axis=1), steps)
        if len(steps)
        else steps
    )
    return speed >= np.median(speed[speed > 0]) if speed.any() else speed > 0


def _repeats(cells: UInt8[np.ndarray, "row cell"]) -> Bool[np.ndarray, "row-1"]:
    """Lossy video makes no exact copies, so a tenth of the change just before and after also counts."""
    change = np.abs(np.diff(cells.astype(np.int16), axis=0)).max(axis=1)
    nearby = sliding_window_view(np.pad(change, 3), 3).max(axis=1)
    return change <= np.maximum(_CODEC_NOISE, 0.1 * np.minimum(nearby[:-4], nearby[4:]))


def _changing(cells: UInt8[np.ndarray, "row cell"]) -> float:
    if not len(cells):
        return 0.0
    sample = cells[:: len(cells) // 500 + 1].astype(np.float32)
    exposure = np.median(sample - sample[0], axis=1, keepdims=True)
    return float(((sample - exposure).std(axis=0) > _CHANGE).mean())
