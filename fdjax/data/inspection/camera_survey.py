"""What a camera shows over one episode: nothing, the same frame again, or a view that moves as a whole."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import PIL.Image
from jaxtyping import Bool, Float, UInt8
from numpy.lib.stride_tricks import sliding_window_view

from fdjax.data.formats.video import Image

MOVING_SHARE = 0.6
"""A camera on the arm changes nearly all of its picture, and a fixed one only where the arm passes."""

_SIDE = 48
# In grey levels of 255.
_FLAT, _CODEC_NOISE, _CHANGE = 2, 2, 6


class Survey(NamedTuple):
    size: tuple[int, int]
    """Width and height."""
    blank: float
    """The share of the frames that are of one colour."""
    repeated: float
    """The share of the frames, while the arm moves fast, that show the picture before them again."""
    changing: float
    """The share of the picture that changes over the episode."""


def survey(images: Iterable[Image], states: Float[np.ndarray, "row joint"] | None) -> Survey:
    """Holds only a thumbnail of each frame."""
    thumbnails = []
    for image in images:
        picture = PIL.Image.fromarray(image)
        thumbnails.append(np.asarray(picture.convert("L").resize((_SIDE, _SIDE), PIL.Image.Resampling.BOX)))
    cells = np.stack(thumbnails).reshape(len(thumbnails), -1)
    blank = np.ptp(cells, axis=1) <= _FLAT
    fast = np.zeros(len(cells) - 1, bool) if states is None else _fast(states) & ~blank[1:]
    repeated = float(_repeats(cells)[fast].mean()) if fast.any() else 0.0
    return Survey(picture.size, float(blank.mean()), repeated, _changing(cells[~blank]))


def _fast(states: Float[np.ndarray, "row joint"]) -> Bool[np.ndarray, "row-1"]:
    travel = np.ptp(states, axis=0)
    speed = (np.abs(np.diff(states, axis=0))[:, travel > 0] / travel[travel > 0]).sum(axis=1)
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
