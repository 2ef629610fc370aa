"""Detection metrics with 95% intervals over episodes. Failure is the positive class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri

from fdjax.data.labels import Label
from fdjax.evaluation.curves import Curve
from fdjax.runtime.score.conformal import Families, Threshold, episodes_needed

DRAWS = 200

_RESAMPLES = 2000


class Estimate(TypedDict):
    value: float
    low: float
    high: float


class ModeMetrics(TypedDict):
    category: str
    mode: str
    failures: int
    detection_rate: Estimate | None
    time_to_alarm: Estimate | None


class AlarmMetrics(TypedDict):
    """None stands where the episodes cannot give a figure."""

    detection_rate: Estimate | None
    """An alarm at or after the onset; any alarm where the onset is not known."""
    false_alarm_rate: Estimate | None
    early_alarm_rate: Estimate | None
    """Of the failures with an onset, those with an alarm before it."""
    balanced_accuracy: Estimate | None
    f1: Estimate | None
    time_to_alarm: Estimate | None
    """The median, in seconds from the onset, over the detected failures."""
    by_mode: list[ModeMetrics]


@dataclass(frozen=True, eq=False)
class Case:
    curve: Curve
    label: Label
    family: str = ""
    """Shared with its perturbed siblings."""

    @property
    def counted(self) -> Bool[np.ndarray, "step"]:
        """The steps at which an alarm is a detection, or in a success a false alarm."""
        return self.curve.frames >= (self.label.onset_frame or 0)


@dataclass(frozen=True)
class Outcomes:
    """What happened to each episode under each of some thresholds. NaN: it does not apply."""

    alarm: Float[np.ndarray, "threshold episode"]
    early: Float[np.ndarray, "threshold episode"]
    delay: Float[np.ndarray, "threshold episode"]


def auroc(failures: ArrayLike, successes: ArrayLike) -> float:
    """The chance that a failure scores above a success; a tie counts half."""
    ordered = np.sort(successes)
    below, up_to = ordered.searchsorted(failures, "left"), ordered.searchsorted(failures, "right")
    return float((below + up_to).mean() / (2 * len(ordered)))


def peak_auroc(cases: Sequence[Case]) -> Estimate | None:
    """Of each episode's peak; a failure's is taken from its onset on."""
    return _auroc_estimate(cases, lambda case: case.counted)


def equal_length_auroc(cases: Sequence[Case]) -> Estimate | None:
    """With every episode cut to the shortest of its task, so that length cannot give the label away."""
    shortest: dict[str, int] = {}
    for case in cases:
        shortest[case.curve.task] = min(
            len(case.curve.scores), shortest.get(case.curve.task, len(case.curve.scores))
        )
    return _auroc_estimate(cases, lambda case: np.arange(len(case.curve.scores)) < shortest[case.curve.task])


def widened_auroc(estimate: Estimate, failures: int, successes: int) -> Estimate:
    """A bootstrap's interval widened to a score interval, which leaves doubt about an AUROC of 1."""
    value = estimate["value"]
    return Estimate(
        value=value,
        low=min(estimate["low"], _lowest_auroc(value, failures, successes)),
        high=max(estimate["high"], 1 - _lowest_auroc(1 - value, failures, successes)),
    )


def timer(cases: Sequence[Case]) -> list[Case]:
    """The baseline that looks at nothing: its score is the time that the episode has been running."""
    return [replace(case, curve=elapsed(case.curve)) for case in cases]


def elapsed(curve: Curve) -> Curve:
    """The timer's curve, in seconds from the first score."""
    return replace(curve, scores=(curve.frames - curve.frames[0]) / curve.fps, pooled=False)


def fit_threshold(curves: Sequence[Curve], alpha: float, band: bool, families: Families = None) -> Threshold:
    levels = [curve.channels if curve.pooled else {} for curve in curves]
    return Threshold.fit([curve.scores for curve in curves], levels, alpha, band, families)


def can_calibrate(case: Case) -> bool:
    """As in `fdjax calibrate`, only a success with finite scores can give a threshold."""
    return case.label.success and bool(np.isfinite(case.curve.peak))


def success_families(cases: Sequence[Case]) -> list[list[int]]:
    """The places of the successes that can calibrate. Siblings are one sample, and are drawn together."""
    families: dict[str | int, list[int]] = {}
    for index, case in enumerate(cases):
        if can_calibrate(case):
            families.setdefault(case.family or index, []).append(index)
    return list(families.values())


def family_threshold(
    cases: Sequence[Case], families: Sequence[list[int]], alpha: float, band: bool
) -> Threshold:
    curves = [cases[index].curve for family in families for index in family]
    names = [family[0] for family in families for _ in family]
    return fit_threshold(curves, alpha, band, names)


def under_threshold(cases: Sequence[Case], threshold_of: Callable[[str], Threshold]) -> AlarmMetrics:
    """`threshold_of` a task, made from other episodes than these."""
    results = np.array([_outcome(case, threshold_of(case.curve.task)) for case in cases]).reshape(1, -1, 3)
    return _summary(cases, Outcomes(*results.transpose(2, 0, 1)))


def draw_size(successes: int, alpha: float, band: bool) -> int | None:
    """About half of the successes, at a count where the bound is tight; None if too few to split."""
    needed = episodes_needed(alpha, band)
    if successes <= needed:
        return None
    return max(successes // 2 if band else (successes // 2 + 1) // (needed + 1) * (needed + 1) - 1, needed)


def over_draws(
    cases: Sequence[Case], alpha: float, size: int, band: bool = False, draws: int = DRAWS
) -> AlarmMetrics:
    """Averaged over random draws of `size` successes to calibrate on, each judged on the other episodes."""
    random = np.random.default_rng(0)
    families = success_families(cases)
    results = np.empty((draws, len(cases), 3))
    known: dict[Threshold, list[tuple[float, float, float]]] = {}
    for result in results:
        drawn = [families[place] for place in random.choice(len(families), size, replace=False)]
        threshold = family_threshold(cases, drawn, alpha, band)
        if threshold not in known:
            known[threshold] = [_outcome(case, threshold) for case in cases]
        result[:] = known[threshold]
        result[np.concatenate(drawn)] = np.nan
    return _summary(cases, Outcomes(*results.transpose(2, 0, 1)))


def _outcome(case: Case, threshold: Threshold) -> tuple[float, float, float]:
    alarms, counted, onset = case.curve.crosses(threshold), case.counted, case.label.onset_frame
    hits = case.curve.frames[alarms & counted]
    if onset is None:
        return float(len(hits) > 0), np.nan, np.nan
    delay = (hits[0] - onset) / case.curve.fps if len(hits) else np.nan
    return float(len(hits) > 0), float((alarms & ~counted).any()), delay


def _summary(cases: Sequence[Case], outcomes: Outcomes) -> AlarmMetrics:
    failed = np.array([not case.label.success for case in cases], bool)
    detected, false = _rates(outcomes.alarm[:, failed], 0), _rates(outcomes.alarm[:, ~failed], 1)
    balanced = f1 = None
    if detected is not None and false is not None:
        balanced = (detected + 1 - false) / 2
        # At the share of failures in all the cases: leaving the drawn successes out would flatter it.
        f1 = 2 * detected / (1 + detected + false * (~failed).sum() / failed.sum())
    modes: dict[tuple[str, str], list[int]] = {}
    for index in np.flatnonzero(failed).tolist():
        modes.setdefault((cases[index].label.category, cases[index].label.mode), []).append(index)
    return AlarmMetrics(
        detection_rate=_estimate(detected),
        false_alarm_rate=_estimate(false),
        early_alarm_rate=_estimate(_rates(outcomes.early, 2)),
        balanced_accuracy=_estimate(balanced),
        f1=_estimate(f1),
        time_to_alarm=_estimate(_medians(outcomes.delay)),
        by_mode=[
            ModeMetrics(
                category=category,
                mode=mode,
                failures=len(members),
                detection_rate=_estimate(_rates(outcomes.alarm[:, members], 0)),
                time_to_alarm=_estimate(_medians(outcomes.delay[:, members])),
            )
            for (category, mode), members in sorted(modes.items())
        ],
    )


# The statistics below give their value followed by its resamples, so that they combine element by element.


def _rates(
    events: Float[np.ndarray, "threshold episode"], seed: int
) -> Float[np.ndarray, "1+resample"] | None:
    """Resampled from Jeffreys' posterior, which leaves doubt after 20 of 20 where a bootstrap leaves none."""
    counts, hits = np.isfinite(events).sum(axis=1), np.nansum(events, axis=1)
    if not counts.all():
        return None
    # Evenly spaced quantiles in a random order: as good as samples, without their noise in the tails.
    levels = np.random.default_rng(seed).permutation(np.arange(_RESAMPLES) + 0.5) / _RESAMPLES
    draws = betaincinv(np.resize(hits, _RESAMPLES) + 0.5, np.resize(counts - hits, _RESAMPLES) + 0.5, levels)
    return np.concatenate([[hits.sum() / counts.sum()], draws])


def _medians(delays: Float[np.ndarray, "threshold episode"]) -> Float[np.ndarray, "1+resample"] | None:
    found = [row[np.isfinite(row)] for row in delays if np.isfinite(row).any()]
    if not found:
        return None
    random = np.random.default_rng(0)
    resampled = (random.choice(row, (_RESAMPLES // len(found), len(row))) for row in found)
    return np.hstack([np.median(np.concatenate(found)), *(np.median(rows, axis=1) for rows in resampled)])


def _auroc_estimate(
    cases: Sequence[Case], steps: Callable[[Case], Bool[np.ndarray, "step"]]
) -> Estimate | None:
    seen = (case.curve.scores[steps(case)] for case in cases)
    peaks = np.array([np.where(np.isfinite(scores), scores, np.inf).max(initial=-np.inf) for scores in seen])
    failed = np.array([not case.label.success for case in cases], bool)
    sides = (peaks[failed], peaks[~failed])
    if not all(map(len, sides)):
        return None
    random = np.random.default_rng(0)
    value = auroc(*sides)
    resampled = list(map(auroc, *(random.choice(side, (_RESAMPLES // 2, len(side))) for side in sides)))
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return widened_auroc(Estimate(value=value, low=low, high=high), len(sides[0]), len(sides[1]))


def _lowest_auroc(value: float, failures: int, successes: int) -> float:
    """The true AUROC under which `value` is 1.96 deviations too high, by Newcombe's variance."""

    def excess(true: float) -> float:
        shape = 1 + ((failures + successes) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return value - true - ndtri(0.975) * np.sqrt(true * (1 - true) * shape / (failures * successes))

    return float(brentq(excess, 0, min(value, 1 - 1e-12))) if value else 0.0


def _estimate(values: Float[np.ndarray, "1+resample"] | None) -> Estimate | None:
    if values is None:
        return None
    value, (low, high) = float(values[0]), np.quantile(values[1:], [0.025, 0.975]).tolist()
    return Estimate(value=value, low=min(low, value), high=max(high, value))
