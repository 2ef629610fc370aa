"""Many channels as one score, with no weight set by hand. docs/method.md has the proof of the bound."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Float

Levels: TypeAlias = 'Mapping[str, Float[np.ndarray, "_step"]]'
"""Each channel's values over some steps, as the demonstrations scale them."""
Units: TypeAlias = tuple[tuple[str, float], ...]
"""What to divide each channel by, to scale it as the policy's own successes do."""

_ORDER = 3
_AT_ONCE = 1.5
_RISE, _FALL = 0.2, 0.3
_TRIMMED_SHARE = 0.1
LEAST_SUCCESSES = 9
# The demonstrations' say in a unit: they count as a usual peak of 0.9, with a quarter of the weight.
_PRIOR_PEAK, _PRIOR_WEIGHT = 0.9, 0.25


class Combined(NamedTuple):
    names: tuple[str, ...]
    parts: Float[np.ndarray, "channel step"]
    scores: Float[np.ndarray, "step"]
    """NaN where any level is."""
    earned: Float[np.ndarray, "channel step"]
    """The parts before they linger."""
    heights: Float[np.ndarray, "channel step"]
    """The parts without their limit, which would tie all that have just risen."""

    @property
    def top(self) -> tuple[str, ...]:
        """At each step, the highest channel."""
        return tuple(self.names[place] for place in self.heights.argmax(axis=0))


def largest(levels: Levels) -> Combined:
    parts = np.stack(list(levels.values()))
    return Combined(tuple(levels), parts, parts.max(axis=0), parts, parts)


def pooled(levels: Levels, units: Units = (), before: Combined | None = None) -> Combined:
    """The 3-norm of the levels. `before` is the result for the steps just before these.

    A level above 1.5 counts only as far as it has lasted, so that a spike in one success cannot lift the
    threshold above all that the other channels can say. It then lingers, since channels answer to one event
    with different delays.
    """
    divisors, stacked = dict(units), np.stack(list(levels.values()))
    ratios = np.maximum(stacked, 0) / np.array([divisors.get(name, 1.0) for name in levels])[:, None]
    ratios[~np.isfinite(stacked)] = np.nan
    ticks = np.arange(ratios.shape[1])
    ceiling = _AT_ONCE if before is None else np.maximum(before.earned[:, -1:], _AT_ONCE) + _RISE
    ceilings = np.minimum.accumulate(
        np.minimum(np.maximum(ratios, _AT_ONCE) - _RISE * ticks, ceiling), axis=1
    )
    earned = np.minimum(ratios, ceilings + _RISE * ticks)
    floor = 0.0 if before is None else before.parts[:, -1:] - _FALL
    parts = np.maximum.accumulate(np.maximum(earned + _FALL * ticks, floor), axis=1) - _FALL * ticks
    return Combined(
        tuple(levels), parts, np.linalg.norm(parts, _ORDER, axis=0), earned, np.maximum(parts, ratios)
    )


def unit_range(peaks: Mapping[str, Float[np.ndarray, "success"]]) -> tuple[Units, Units]:
    """The least and the most that each unit could be, were one more episode to join these successes.

    A unit is a trimmed mean of the channel's peaks. Too few successes give none.
    """
    ordered = np.sort(np.maximum(list(peaks.values()), 0), axis=1)
    if (count := ordered.shape[1]) < LEAST_SUCCESSES:
        return (), ()
    trimmed = math.ceil(_TRIMMED_SHARE * (count + 1))

    def units(first: int) -> Units:
        means = ordered[:, first : first + count + 1 - 2 * trimmed].mean(axis=1)
        return tuple(
            zip(peaks, ((1 - _PRIOR_WEIGHT) * means / _PRIOR_PEAK + _PRIOR_WEIGHT).tolist(), strict=True)
        )

    return units(trimmed - 1), units(trimmed)
