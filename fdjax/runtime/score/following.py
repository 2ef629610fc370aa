"""A threshold that follows the rollouts which it guards. docs/method.md has the reasoning."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .conformal import Threshold, conformal_rank, episodes_needed
from .pooling import LEAST_SUCCESSES, Levels, Units, pooled, unit_range

if TYPE_CHECKING:
    from jaxtyping import Float

_ALARMS_IN_WINDOW, _MOST_KEPT = 5, 1000
# How much higher a rollout that was cut at its alarm is guessed to have peaked.
_BEYOND_CUT = 1.25
_ABOVE_FEW = 1.1
_LIFT = 0.03
_DRIFTED_RATE = 0.4
_RANK_SLACK = 0.7
_DRIFT_EVIDENCE = 5.5


@dataclass(frozen=True, eq=False)
class Trial:
    """A rollout, as far as the threshold can learn from it."""

    number: int
    scores: Float[np.ndarray, "step"]
    levels: Levels
    """Those behind a pooled score, and otherwise empty."""
    success: bool
    """It is marked so, and every alarm in it is marked false."""
    false_alarms: int = 0
    cut: bool = False
    """A false alarm broke it off, so its own peak is unknown."""
    unjudged: bool = False
    """Nobody has said whether its alarm was false, so it may be a success that was cut."""

    def peak(self, units: Units) -> float:
        highest = (pooled(self.levels, units).scores if self.levels else self.scores).max()
        return float(highest) * (_BEYOND_CUT if self.cut else 1)

    @cached_property
    def plain_peak(self) -> float:
        return self.peak(())


class InForce(NamedTuple):
    threshold: Threshold
    alpha: float
    provisional: bool
    """Whether it has no bound."""
    successes: int = 0
    """The marked rollouts that it has followed."""
    unjudged: int = 0
    drifted_at: int | None = None
    """The first rollout after the last change of the scores."""


def window_size(alpha: float) -> int:
    return max(min(math.ceil(_ALARMS_IN_WINDOW / alpha) - 1, _MOST_KEPT), episodes_needed(alpha))


def followed(basis: InForce, calibrated: Sequence[Trial], later: Sequence[Trial]) -> InForce:
    """From a constant threshold, the rollouts that made it if they are at hand, and those since."""
    alpha, needed = basis.alpha, episodes_needed(basis.alpha)
    size = max(window_size(alpha), len(calibrated))
    drifted_at = _last_drift(calibrated, [trial for trial in later if trial.success], alpha, size)
    since = [trial for trial in (*calibrated, *later) if trial.number >= (drifted_at or 0)]
    window = [trial for trial in since if trial.success][-size:]
    oldest = window[0].number if len(window) == size else 0
    unjudged = sum(trial.unjudged and trial.number > oldest for trial in since)
    found = basis._replace(successes=len(window), unjudged=unjudged, drifted_at=drifted_at)
    stands = not (basis.provisional or drifted_at)
    if len(window) >= max(needed, stands * min(basis.threshold.count, size)) and (
        exact := _bounded(window, unjudged, alpha)
    ):
        found = found._replace(threshold=exact, provisional=False)
    elif window and not stands:
        trusted = not unjudged and len(window) >= (LEAST_SUCCESSES if drifted_at else needed)
        found = found._replace(
            threshold=_estimated(window, alpha, basis.threshold, trusted), provisional=True
        )
    lift = _LIFT * _debt(later, alpha) * abs(found.threshold.height)
    return found._replace(threshold=replace(found.threshold, height=found.threshold.height + lift))


def _bounded(window: Sequence[Trial], unjudged: int, alpha: float) -> Threshold | None:
    """At least what these rollouts would have given unguarded: an unknown peak counts as infinite."""
    whole = [trial for trial in window if not trial.cut]
    count = len(window) + unjudged
    if (rank := conformal_rank(count, alpha)) > len(whole):
        return None
    least, most = (_units(whole, count - len(whole), fill)[side] for side, fill in enumerate((0.0, np.inf)))
    if not all(math.isfinite(unit) for _, unit in most):
        return None
    return Threshold(sorted(trial.peak(least) for trial in whole)[rank - 1], count, units=most)


def _estimated(window: Sequence[Trial], alpha: float, basis: Threshold, trusted: bool) -> Threshold:
    """Unless the window is `trusted` to show all that successes do, it can only raise the basis."""
    units = _units(window, 0, 0.0)[1] if trusted else basis.units
    peaks, rank = sorted(trial.peak(units) for trial in window), conformal_rank(len(window), alpha)
    height = peaks[rank - 1] if rank <= len(peaks) else _ABOVE_FEW * peaks[-1]
    return Threshold(height if trusted else max(height, basis.height), len(window), units=units)


def _units(known: Sequence[Trial], unknown: int, fill: float) -> tuple[Units, Units]:
    peaks = {
        name: np.array([trial.levels[name].max() for trial in known] + [fill] * unknown, float)
        for name in known[0].levels
    }
    return unit_range(peaks) if peaks else ((), ())


def _debt(trials: Sequence[Trial], alpha: float) -> float:
    """The false alarms beyond the budget that later rollouts have not yet made up for."""
    debt = 0.0
    for trial in trials:
        debt = max(debt + trial.false_alarms - alpha * (not trial.unjudged), 0)
    return debt


def _last_drift(known: Sequence[Trial], later: Sequence[Trial], alpha: float, size: int) -> int | None:
    """Three CUSUM tests: of false alarms, and of peaks that rank high or low among the earlier ones."""
    trials, start, found = [*known, *later], 0, None
    peaks, drifted = (
        np.array([trial.plain_peak for trial in trials]),
        max(_DRIFTED_RATE, (1 + alpha) / 2 - 0.2),
    )
    sums, onsets = np.zeros(3), np.full(3, len(known))
    for place in range(len(known), len(trials)):
        earlier, rank = peaks[max(start, place - size) : place], 0.0
        if len(earlier) >= LEAST_SUCCESSES:
            below = (earlier < peaks[place]).sum() + (earlier == peaks[place]).sum() / 2
            rank = NormalDist().inv_cdf((below + 0.5) / (len(earlier) + 1))
        odds = drifted / alpha if trials[place].false_alarms else (1 - drifted) / (1 - alpha)
        onsets[sums == 0] = place
        sums = np.maximum(sums + np.array([math.log(odds), rank - _RANK_SLACK, -rank - _RANK_SLACK]), 0)
        if sums.max() > _DRIFT_EVIDENCE:
            start = int(onsets[sums.argmax()])
            found, sums = trials[start].number, np.zeros(3)
    return found
