"""Frames made small enough to hold a whole episode's, and to compare them."""

from collections.abc import Iterable

import numpy as np
import PIL.Image
from jaxtyping import UInt8

SIDE = 16

Thumbnails = UInt8[np.ndarray, "frame side side 3"]


def thumbnails(images: Iterable[UInt8[np.ndarray, "_height _width 3"]], side: int = SIDE) -> Thumbnails:
    return np.stack(
        [
            np.asarray(PIL.Image.fromarray(image).resize((side, side), PIL.Image.Resampling.BOX))
            for image in images
        ]
    )
