"""Detection metrics with 95% intervals over episodes. Failure is the positive class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import rankdata

from fdjax.data.labels import Label
from fdjax.evaluation.curves import Curve
from fdjax.runtime.conformal import Threshold, episodes_needed

_DRAWS = 200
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


def auroc(failures: Sequence[float], successes: Sequence[float]) -> float:
    """The chance that a failure scores above a success; a tie counts half."""
    ranks = rankdata([*failures, *successes])[: len(failures)]
    return float((ranks.mean() - (len(failures) + 1) / 2) / len(successes))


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


def timer(cases: Sequence[Case]) -> list[Case]:
    """The baseline that looks at nothing: its score is the time since the episode began."""
    return [
        replace(case, curve=replace(case.curve, scores=case.curve.frames / case.curve.fps)) for case in cases
    ]


def under_threshold(cases: Sequence[Case], threshold_of: Callable[[str], Threshold]) -> AlarmMetrics:
    """`threshold_of` a task, made from other episodes than these."""
    results = np.array([[_outcome(case, threshold_of(case.curve.task)) for case in cases]])
    return _summary(cases, Outcomes(*results.transpose(2, 0, 1)))


def draw_size(successes: int, alpha: float, band: bool) -> int | None:
    """About half of the successes, at a count where the bound is tight; None if there are too few to split."""
    needed = episodes_needed(alpha, band)
    if successes <= needed:
        return None
    return max(successes // 2 if band else (successes // 2 + 1) // (needed + 1) * (needed + 1) - 1, needed)


def over_draws(cases: Sequence[Case], alpha: float, size: int, band: bool = False) -> AlarmMetrics:
    """Averaged over random draws of `size` successes to calibrate on, each judged on the other episodes."""
    random = np.random.default_rng(0)
    successes = [index for index, case in enumerate(cases) if case.label.success]
    results = np.empty((_DRAWS, len(cases), 3))
    known: dict[Threshold, list[tuple[float, float, float]]] = {}
    for result in results:
        drawn = random.choice(successes, size, replace=False)
        threshold = (Threshold.band if band else Threshold.constant)(
            [cases[i].curve.scores for i in drawn], alpha
        )
        if threshold not in known:
            known[threshold] = [_outcome(case, threshold) for case in cases]
        result[:] = known[threshold]
        result[drawn] = np.nan
    return _summary(cases, Outcomes(*results.transpose(2, 0, 1)))


def _outcome(case: Case, threshold: Threshold) -> tuple[float, float, float]:
    alarms, counted, onset = threshold.alarms(case.curve.scores), case.counted, case.label.onset_frame
    hits = case.curve.frames[alarms & counted]
    if onset is None:
        return float(len(hits) > 0), np.nan, np.nan
    delay = (hits[0] - onset) / case.curve.fps if len(hits) else np.nan
    return float(len(hits) > 0), float((alarms & ~counted).any()), delay


def _summary(cases: Sequence[Case], outcomes: Outcomes) -> AlarmMetrics:
    failed = np.array([not case.label.success for case in cases])
    detected, false = _rates(outcomes.alarm[:, failed], 0), _rates(outcomes.alarm[:, ~failed], 1)
    balanced = f1 = None
    if detected is not None and false is not None:
        successes = np.isfinite(outcomes.alarm[0, ~failed]).sum()
        balanced = (detected + 1 - false) / 2
        f1 = 2 * detected / (1 + detected + false * successes / failed.sum())
    modes = np.array([f"{case.label.category}\n{case.label.mode}" for case in cases])
    return AlarmMetrics(
        detection_rate=_estimate(detected),
        false_alarm_rate=_estimate(false),
        early_alarm_rate=_estimate(_rates(outcomes.early, 2)),
        balanced_accuracy=_estimate(balanced),
        f1=_estimate(f1),
        time_to_alarm=_estimate(_medians(outcomes.delay)),
        by_mode=[
            ModeMetrics(
                category=cases[members.argmax()].label.category,
                mode=cases[members.argmax()].label.mode,
                failures=int(members.sum()),
                detection_rate=_estimate(_rates(outcomes.alarm[:, members], 0)),
                time_to_alarm=_estimate(_medians(outcomes.delay[:, members])),
            )
            for members in (failed & (modes == mode) for mode in np.unique(modes[failed]))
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
    draws = np.random.default_rng(seed).beta(
        np.resize(hits, _RESAMPLES) + 0.5, np.resize(counts - hits, _RESAMPLES) + 0.5
    )
    return np.concatenate([[hits.sum() / counts.sum()], draws])


def _medians(delays: Float[np.ndarray, "threshold episode"]) -> Float[np.ndarray, "1+resample"] | None:
    found = [row[np.isfinite(row)] for row in delays if np.isfinite(row).any()]
    if not found:
        return None
    random = np.random.default_rng(0)
    rows = (found[index % len(found)] for index in range(_RESAMPLES // 4))
    return np.array(
        [np.median(np.concatenate(found)), *(np.median(random.choice(row, len(row))) for row in rows)]
    )


def _auroc_estimate(
    cases: Sequence[Case], steps: Callable[[Case], Bool[np.ndarray, "step"]]
) -> Estimate | None:
    peaks = np.array(
        [np.nan_to_num(case.curve.scores[steps(case)], nan=np.inf).max(initial=-np.inf) for case in cases]
    )
    failed = np.array([not case.label.success for case in cases])
    sides = (peaks[failed], peaks[~failed])
    if not all(map(len, sides)):
        return None
    random = np.random.default_rng(0)
    resampled = (
        auroc(*(random.choice(side, len(side)).tolist() for side in sides)) for _ in range(_RESAMPLES // 2)
    )
    return _estimate(np.array([auroc(*(side.tolist() for side in sides)), *resampled]))


def _estimate(values: Float[np.ndarray, "1+resample"] | None) -> Estimate | None:
    if values is None:
        return None
    value, (low, high) = float(values[0]), np.quantile(values[1:], [0.025, 0.975]).tolist()
    return Estimate(value=value, low=min(low, value), high=max(high, value))
