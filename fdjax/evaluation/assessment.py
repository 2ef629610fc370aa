"""Scored episodes and their labels to the content of metrics.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fdjax.evaluation.alpha_sweep import alpha_swept_area
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.evaluation.metrics import (
    DRAWS,
    AlarmMetrics,
    Case,
    draw_size,
    elapsed,
    equal_length_auroc,
    family_threshold,
    fit_threshold,
    over_draws,
    peak_auroc,
    success_families,
    timer,
    under_threshold,
)
from fdjax.evaluation.verdicts import Entry, in_order, judge
from fdjax.runtime.score.conformal import Threshold, episodes_needed

Metrics = dict[str, Any]
"""metrics.json, as docs/evaluation.md describes it."""

MARK = "fdjax.metrics"

_DEFAULT_ALPHA = 0.05
_OTHER_ALPHAS, _OTHER_DRAWS = (0.01, 0.05, 0.1, 0.2), 20
_ALARM_FIGURES = tuple(name for name in AlarmMetrics.__annotations__ if name != "by_mode")
_MODE_FIGURES = ("detection_rate", "time_to_alarm")


@dataclass(frozen=True)
class Stored:
    """A run's calibration."""

    alpha: float
    band: bool
    per_task: bool
    thresholds: Mapping[str, Threshold]
    """For every task that is evaluated."""
    curves: Sequence[Curve] = ()
    """Of the episodes that it was made from, if all are at hand: the timer then calibrates on them too."""
    swept: Mapping[str, Sequence[Threshold]] = field(default_factory=dict)
    """For every task, its threshold at each alpha of the alpha-swept area."""


@dataclass(frozen=True)
class Assessment:
    metrics: Metrics
    curves: Mapping[int, Curve]
    thresholds: Mapping[str, Threshold]
    """By task, those behind the episodes' outcomes. Empty if there are none."""


def assess(
    entries: Sequence[Entry],
    stored: Stored | None = None,
    *,
    alpha: float | None = None,
    band: bool = False,
    run: str = "",
    dataset: str = "",
) -> Assessment:
    """`alpha` and `band` are for the calibration draws, and default to the stored calibration's."""
    entries = _under(entries, stored.thresholds if stored else {})
    cases = [
        Case(e.result, e.label, e.family)
        for e in entries
        if isinstance(e.result, Curve) and e.label and not e.excluded
    ]
    alpha = alpha or (stored.alpha if stored else _DEFAULT_ALPHA)
    band = band or (stored is not None and stored.band)
    usable = success_families(cases)
    size = draw_size(len(usable), alpha, band)
    drawn = over_draws(cases, alpha, size, band) if size else None

    thresholds: Mapping[str, Threshold] = {}
    if stored:
        thresholds = stored.thresholds
    elif size:
        thresholds = dict.fromkeys(
            (entry.task for entry in entries), family_threshold(cases, usable, alpha, band)
        )

    timed, timer_source, timer_alarms = timer(cases), None, None
    if stored and stored.curves:
        timer_source, timer_alarms = "stored", under_threshold(timed, _timer_thresholds(stored).__getitem__)
    elif size:
        timer_source, timer_alarms = "draws", over_draws(timed, alpha, size, band)

    headline = under_threshold(cases, thresholds.__getitem__) if stored else drawn
    shown = entries if stored else _under(entries, thresholds)
    curves = {e.result.episode_index: e.result for e in shown if isinstance(e.result, Curve)}
    verdicts = in_order(judge(entry, thresholds.get(entry.task)) for entry in shown)
    rule = {"alpha": alpha, "band": band}
    draws = rule | {"size": size, "draws": DRAWS}
    metrics = {
        MARK: 1,
        "run": run,
        "dataset": dataset,
        "labelled": any(entry.label for entry in entries),
        "counts": {
            "episodes": len(entries),
            "unscored": len(entries) - len(curves),
            "excluded": sum(verdict.outcome == "excluded" for verdict in verdicts),
            "failures": sum(not case.label.success for case in cases),
            "successes": sum(case.label.success for case in cases),
            "not_finite": sum(verdict.finite is False for verdict in verdicts),
        },
        "source": "stored" if stored else "draws" if size else None,
        **_figures(headline, cases),
        "alpha_swept_area": stored and alpha_swept_area(cases, lambda task: stored.swept.get(task, ())),
        "over_draws": draws | _figures(drawn, None) if drawn else None,
        "other_alphas": [_at_alpha(cases, other, band) for other in _OTHER_ALPHAS if other != alpha]
        if drawn
        else [],
        "successes_for_draws": episodes_needed(alpha, band) + 1,
        "timer": {"source": timer_source, **_figures(timer_alarms, timed)},
        "successes_to_calibrate": episodes_needed(alpha, band),
        "cells": _cells(entries, stored, alpha, band),
        "threshold": _described(thresholds, stored, rule),
        "unscored": [asdict(entry.result) for entry in entries if isinstance(entry.result, Unscored)],
        "episodes": [asdict(verdict) for verdict in verdicts],
    }
    return Assessment(metrics, curves, thresholds)


def _at_alpha(cases: Sequence[Case], alpha: float, band: bool) -> Metrics:
    size = draw_size(len(success_families(cases)), alpha, band)
    figures = _figures(over_draws(cases, alpha, size, band, _OTHER_DRAWS) if size else None, None)
    del figures["by_mode"]
    return {"alpha": alpha, "successes_to_calibrate": episodes_needed(alpha, band), **figures}


def _under(entries: Sequence[Entry], thresholds: Mapping[str, Threshold]) -> list[Entry]:
    return [
        replace(entry, result=entry.result.under(thresholds[entry.task]))
        if isinstance(entry.result, Curve) and thresholds
        else entry
        for entry in entries
    ]


def _cells(entries: Sequence[Entry], stored: Stored | None, alpha: float, band: bool) -> list[Metrics]:
    """The figures of each task and policy; none if all episodes share both."""
    groups: dict[tuple[str, str], list[tuple[Entry, Case]]] = {}
    for entry in entries:
        # Unlike training, the stored calibration leaves an episode's scores as they are. A cell's own
        # thresholds may use its episodes, which are often all the successes that there are.
        trained_on = entry.excluded and entry.used_for == "training"
        if isinstance(entry.result, Curve) and entry.label and not trained_on:
            groups.setdefault((entry.task, entry.policy), []).append(
                (entry, Case(entry.result, entry.label, entry.family))
            )
    cells, needed = [], episodes_needed(alpha, band)
    for (task, policy), members in sorted(groups.items()) if len(groups) > 1 else ():
        cases = [case for _, case in members]
        fresh = [case for entry, case in members if not entry.excluded]
        usable = len(success_families(cases))
        size = draw_size(usable, alpha, band) or needed
        under_stored = stored and under_threshold(fresh, stored.thresholds.__getitem__)
        cells.append(
            {
                "task": task,
                "policy": policy,
                "failures": sum(not case.label.success for case in cases),
                "successes": sum(case.label.success for case in cases),
                "too_few_successes": usable < needed,
                **_figures(over_draws(cases, alpha, size, band) if usable >= needed else None, cases),
                "timer": _flat({"auroc": peak_auroc(timer(cases))}),
                "stored": _figures(under_stored, None) if under_stored else None,
            }
        )
    return cells


def _timer_thresholds(stored: Stored) -> dict[str, Threshold]:
    clocks = [elapsed(curve) for curve in stored.curves]
    if not stored.per_task:
        return dict.fromkeys(stored.thresholds, fit_threshold(clocks, stored.alpha, stored.band))
    return {
        task: fit_threshold([clock for clock in clocks if clock.task == task], stored.alpha, stored.band)
        for task in stored.thresholds
    }


def _described(
    thresholds: Mapping[str, Threshold], stored: Stored | None, rule: Mapping[str, object]
) -> dict[str, object] | None:
    if not thresholds:
        return None
    return {
        "source": "stored" if stored else "dataset",
        **({"alpha": stored.alpha, "band": stored.band} if stored else rule),
        "per_task": stored is not None and stored.per_task,
        "heights": {task: threshold.height for task, threshold in thresholds.items()},
    }


def _figures(alarms: Mapping[str, Any] | None, ranked: Sequence[Case] | None) -> dict[str, Any]:
    estimates = {name: alarms[name] if alarms else None for name in _ALARM_FIGURES}
    if ranked is not None:
        estimates |= {"auroc": peak_auroc(ranked), "equal_length_auroc": equal_length_auroc(ranked)}
    modes = alarms["by_mode"] if alarms else []
    by_mode = [mode | _flat({name: mode[name] for name in _MODE_FIGURES}) for mode in modes]
    return _flat(estimates) | {"by_mode": by_mode}


def _flat(estimates: Mapping[str, Any]) -> dict[str, Any]:
    """Plain numbers under their names, which is what a script wants, and the intervals beside them."""
    return {name: item and item["value"] for name, item in estimates.items()} | {
        "intervals": {name: item and [item["low"], item["high"]] for name, item in estimates.items()}
    }
