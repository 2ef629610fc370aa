"""Scaled alike, several channels can share one threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float


_LEAST_UNIT = 1e-6


class Scale(NamedTuple):
    """Maps a channel's usual value to 0, and a peak that few successes pass to 1."""

    centre: float
    unit: float

    @classmethod
    def fit(cls, curves: Sequence[Float[np.ndarray, "_step"]], least_unit: float = _LEAST_UNIT) -> Scale:
        centre, peaks = float(np.median(np.concatenate(curves))), np.array([curve.max() for curve in curves])
        return cls(centre, max(float(peaks.mean() + 2 * peaks.std()) - centre, least_unit))


@dataclass(frozen=True)
class Scales:
    """What the held-out demonstrations give, under one way of scoring."""

    patches: tuple[float, ...]
    """The detector's mean surprise in each camera's patches, flattened."""
    channels: dict[str, Scale]
    """By name."""
