"""Thresholds with a bounded false-alarm rate, and the alarm rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_SHAPE_SHARE = Fraction(3, 10)
_OUTLIER_QUANTILE = 0.9
_MIN_SPREAD_SHARE = 0.5
_LEAST_SPREAD_SHARE = 0.1


def conformal_rank(count: int, alpha: float) -> int:
    """Which of `count` sorted peaks, from 1, is the threshold. Exact: floats misround (n + 1)(1 - alpha)."""
    return math.ceil((count + 1) * (1 - Fraction(str(alpha))))


def episodes_needed(alpha: float, band: bool = False) -> int:
    """The fewest successes that give a threshold."""
    needed = math.ceil(1 / Fraction(str(alpha))) - 1
    return max(math.ceil(needed / (1 - _SHAPE_SHARE)), needed + 2) if band else needed


def conformal_threshold(peaks: Sequence[float], alpha: float) -> float:
    """The order statistic that a new, exchangeable success exceeds with probability at most `alpha`."""
    if len(peaks) < episodes_needed(alpha):
        raise ValueError(f"alpha={alpha} needs {episodes_needed(alpha)} successes, not {len(peaks)}")
    if not np.isfinite(peaks).all():
        raise ValueError("a calibration score is not finite")
    return float(sorted(peaks)[conformal_rank(len(peaks), alpha) - 1])


def outlying_peaks(peaks: Sequence[float]) -> list[int]:
    """The places of peaks far above the rest, beyond Tukey's outer fence: perhaps failures taken for
    successes.
    """
    low, high = np.quantile(peaks, [0.25, 0.75])
    # Peaks can bunch, as where every episode rests for as long, and then a trifle would lie beyond the fence.
    spread = max(high - low, _LEAST_SPREAD_SHARE * abs(high))
    return np.flatnonzero(np.array(peaks) > high + 3 * spread).tolist()


@dataclass(frozen=True)
class Threshold:
    """`centre + height * spread` at each step; past the last step, the last value holds.

    A constant threshold has centre 0 and spread 1. `count` episodes gave the height.
    """

    height: float
    count: int
    centre: tuple[float, ...] = (0.0,)
    spread: tuple[float, ...] = (1.0,)

    @classmethod
    def constant(cls, curves: Sequence[Float[np.ndarray, "_step"]], alpha: float) -> Threshold:
        return cls(conformal_threshold([float(curve.max()) for curve in curves], alpha), len(curves))

    @classmethod
    def band(cls, curves: Sequence[Float[np.ndarray, "_step"]], alpha: float) -> Threshold:
        """A functional band: 30% of the curves give its shape, and the others its height."""
        if len(curves) < episodes_needed(alpha, band=True):
            raise ValueError(f"a band at alpha={alpha} needs {episodes_needed(alpha, band=True)} successes")
        order = np.random.default_rng(0).permutation(len(curves))
        split = max(math.floor(len(curves) * _SHAPE_SHARE), 2)
        shaping, rest = [curves[i] for i in order[:split]], [curves[i] for i in order[split:]]
        length = max(map(len, shaping))
        padded = np.stack([_held(curve, length) for curve in shaping])
        centre = padded.mean(axis=0)
        deviation = np.abs(padded - centre)
        worst = deviation.max(axis=1)
        spread = deviation[worst <= np.quantile(worst, _OUTLIER_QUANTILE, method="lower")].max(axis=0)
        # A few curves can agree at some step by chance, and that step would set the height for all.
        spread = np.maximum(spread, max(_MIN_SPREAD_SHARE * float(np.median(spread)), 1e-9))
        shape = cls(0.0, 0, tuple(centre.tolist()), tuple(spread.tolist()))
        height = conformal_threshold([float(shape.standardise(curve).max()) for curve in rest], alpha)
        return cls(height, len(rest), shape.centre, shape.spread)

    def standardise(self, scores: Float[np.ndarray, "step"]) -> Float[np.ndarray, "step"]:
        """An episode's scores, from its first, in the units of `height`."""
        return (scores - _held(self.centre, len(scores))) / _held(self.spread, len(scores))

    def levels(self, steps: int) -> Float[np.ndarray, "step"]:
        return _held(self.centre, steps) + self.height * _held(self.spread, steps)

    def alarms(self, scores: Float[np.ndarray, "step"]) -> Bool[np.ndarray, "step"]:
        """Strictly above the threshold, or not finite: a broken score is never "no alarm"."""
        return ~np.isfinite(scores) | (self.standardise(scores) > self.height)


def _held(values: Sequence[float] | Float[np.ndarray, "_known"], length: int) -> Float[np.ndarray, "length"]:
    return np.asarray(values, np.float64)[np.minimum(np.arange(length), len(values) - 1)]
