"""A channel is one way to read a rollout. Scaled alike, several can share one threshold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

Kind = Literal[
    "whole view",
    "worst patches",
    "unfamiliar view",
    "unfamiliar scene",
    "frozen",
    "jump",
    "joints",
    "stall",
    "dither",
]

_LEAST_UNIT = 1e-6


class Channel(NamedTuple):
    kind: Kind
    camera: int | None
    values: Float[np.ndarray, "step"]
    patches: Float[np.ndarray, "step rows columns"] | None = None
    """Each patch's part in the value."""


class Scale(NamedTuple):
    """Maps a channel's usual value to 0, and a peak that few successes pass to 1."""

    centre: float
    unit: float

    @classmethod
    def fit(cls, curves: Sequence[Float[np.ndarray, "_step"]], least_unit: float = _LEAST_UNIT) -> Scale:
        centre, peaks = float(np.median(np.concatenate(curves))), np.array([curve.max() for curve in curves])
        return cls(centre, max(float(peaks.mean() + 2 * peaks.std()) - centre, least_unit))
