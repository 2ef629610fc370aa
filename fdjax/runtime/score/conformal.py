"""Thresholds with a bounded false-alarm rate, and the alarm rule."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from .pooling import Levels, Units, pooled, unit_range

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_SHAPE_SHARE = Fraction(3, 10)
_OUTLIER_QUANTILE = 0.9
_MIN_SPREAD_SHARE = 0.5
_LEAST_SPREAD_SHARE = 0.1


Families = Sequence[Hashable] | None
"""For each success, a name that it shares with its perturbed siblings alone. None: there are no siblings."""


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise UserError(f"--alpha is {alpha}, but must lie between 0 and 1. For 5% false alarms, write 0.05.")


def conformal_rank(count: int, alpha: float) -> int:
    """Which of `count` sorted peaks, from 1, is the threshold. Exact: floats misround (n + 1)(1 - alpha)."""
    return math.ceil((count + 1) * (1 - Fraction(str(alpha))))


def episodes_needed(alpha: float, band: bool = False) -> int:
    """The fewest successes that give a threshold."""
    needed = math.ceil(1 / Fraction(str(alpha))) - 1
    return max(math.ceil(needed / (1 - _SHAPE_SHARE)), needed + 2) if band else needed


def conformal_threshold(peaks: Sequence[float], alpha: float, families: Families = None) -> float:
    """The order statistic that a new, exchangeable success exceeds with probability at most `alpha`.

    Siblings are no independent samples: a family counts as one, which its successes share equally.
    """
    families = range(len(peaks)) if families is None else families
    sizes = Counter(families)
    if len(sizes) < episodes_needed(alpha):
        raise ValueError(f"alpha={alpha} needs {episodes_needed(alpha)} successes, not {len(sizes)}")
    if not np.isfinite(peaks).all():
        raise ValueError("a calibration score is not finite")
    order, wanted = np.argsort(peaks).tolist(), (len(sizes) + 1) * (1 - Fraction(str(alpha)))
    ranks = accumulate(Fraction(1, sizes[families[place]]) for place in order)
    return next(float(peaks[place]) for place, rank in zip(order, ranks, strict=True) if rank >= wanted)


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

    A constant threshold has centre 0 and spread 1. `count` families of episodes gave the height.
    """

    height: float
    count: int
    centre: tuple[float, ...] = (0.0,)
    spread: tuple[float, ...] = (1.0,)
    units: Units = ()
    """Those with which a pooled score is to be made before it is compared."""

    @classmethod
    def fit(
        cls,
        curves: Sequence[Float[np.ndarray, "_step"]],
        levels: Sequence[Levels],
        alpha: float,
        band: bool,
        families: Families = None,
    ) -> Threshold:
        """A pooled curve is made again from its `levels`, as it may be in other units. Others have none."""
        if band or not all(levels):
            plain = [pooled(own).scores if own else curve for own, curve in zip(levels, curves, strict=True)]
            return (cls.band if band else cls.constant)(plain, alpha, families)
        peaks: dict[Hashable, Float[np.ndarray, "channel"]] = {}
        for family, own in zip(range(len(levels)) if families is None else families, levels, strict=True):
            peaks[family] = np.maximum(peaks.get(family, 0), [own[name].max() for name in levels[0]])
        least, most = unit_range(dict(zip(levels[0], np.transpose(list(peaks.values())), strict=True)))
        return replace(
            cls.constant([pooled(own, least).scores for own in levels], alpha, families), units=most
        )

    @classmethod
    def constant(
        cls, curves: Sequence[Float[np.ndarray, "_step"]], alpha: float, families: Families = None
    ) -> Threshold:
        height = conformal_threshold([float(curve.max()) for curve in curves], alpha, families)
        return cls(height, len(curves if families is None else set(families)))

    @classmethod
    def band(
        cls, curves: Sequence[Float[np.ndarray, "_step"]], alpha: float, families: Families = None
    ) -> Threshold:
        """A functional band: 30% of the families give its shape, and the others its height."""
        families = range(len(curves)) if families is None else families
        names = list(dict.fromkeys(families))
        if len(names) < episodes_needed(alpha, band=True):
            raise ValueError(f"a band at alpha={alpha} needs {episodes_needed(alpha, band=True)} successes")
        order = np.random.default_rng(0).permutation(len(names))
        first = {names[place] for place in order[: max(math.floor(len(names) * _SHAPE_SHARE), 2)]}
        shape = cls._shaped([curve for curve, name in zip(curves, families, strict=True) if name in first])
        rest = [place for place, name in enumerate(families) if name not in first]
        level = cls.constant(
            [shape.standardise(curves[place]) for place in rest], alpha, [families[place] for place in rest]
        )
        return cls(level.height, level.count, shape.centre, shape.spread)

    @classmethod
    def _shaped(cls, shaping: Sequence[Float[np.ndarray, "_step"]]) -> Threshold:
        length = max(map(len, shaping))
        padded = np.stack([_held(curve, length) for curve in shaping])
        centre = padded.mean(axis=0)
        deviation = np.abs(padded - centre)
        worst = deviation.max(axis=1)
        spread = deviation[worst <= np.quantile(worst, _OUTLIER_QUANTILE, method="lower")].max(axis=0)
        # A few curves can agree at some step by chance, and that step would set the height for all.
        spread = np.maximum(spread, max(_MIN_SPREAD_SHARE * float(np.median(spread)), 1e-9))
        return cls(0.0, 0, tuple(centre.tolist()), tuple(spread.tolist()))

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
