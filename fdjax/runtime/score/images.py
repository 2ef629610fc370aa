"""Camera frames to the trunk's input."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float, Int, UInt8

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def prepare_image(image: UInt8[np.ndarray, "height width 3"], size: int) -> UInt8[np.ndarray, "size size 3"]:
    """Squeeze the whole frame into a square. A crop would hide the edges, where the gripper is."""
    columns = _resize_rows(_transposed(_resize_rows(image, size)), size)
    return _transposed(np.rint(columns).astype(np.uint8))


def _resize_rows(image: np.ndarray, size: int) -> Float[np.ndarray, "size width 3"]:
    # A gather rather than a matrix product: BLAS threads would compete with the network for the cores.
    sources, weights = _taps(len(image), size)
    return np.einsum("ts,tsx->sx", weights, image[sources].reshape(*sources.shape, -1)).reshape(size, -1, 3)


def _transposed(image: np.ndarray) -> np.ndarray:
    """Each pixel moves as one item, which is far quicker than a colour at a time."""
    pixels = image.view(f"V{3 * image.itemsize}")
    return np.ascontiguousarray(pixels.swapaxes(0, 1)).view(image.dtype)


@lru_cache(maxsize=16)
def _taps(length: int, size: int) -> tuple[Int[np.ndarray, "tap size"], Float[np.ndarray, "tap size"]]:
    """Area averaging when shrinking, which becomes linear interpolation when enlarging."""
    width = max(length / size, 1.0)
    start = (np.arange(size) + 0.5) * length / size - width / 2
    sources = np.floor(start).astype(int) + np.arange(int(np.ceil(width)) + 1)[:, None]
    overlap = np.clip(np.minimum(sources + 1, start + width) - np.maximum(sources, start), 0, None)
    used = overlap.any(axis=1)
    return np.clip(sources[used], 0, length - 1), (overlap[used] / width).astype(np.float32)
