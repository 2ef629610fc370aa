"""What became of each episode, and the order in which to look at them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from fdjax.data.labels import Label
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.runtime.score.conformal import Threshold

Finding = Literal[
    "unscored",
    "missed",
    "false_alarm",
    "alarm",
    "detected",
    "quiet",
    "failure",
    "success",
    "no_alarm",
    "ranked",
    "excluded",
]
"""In the report's order."""
Use = Literal["training", "calibration"]


@dataclass(frozen=True, eq=False)
class Entry:
    """An episode as evaluation takes it."""

    result: Curve | Unscored
    task: str
    label: Label | None = None
    used_for: Use | None = None
    """What the run has already done with this recording. Scaling the score counts as training."""
    policy: str = ""
    family: str = ""
    learnt: bool = False
    """Whether a probe or the progress estimator was trained on it, or on a sibling."""

    @property
    def excluded(self) -> bool:
        """A failure only if it was learnt: otherwise it may be a known episode with a fault put in."""
        return self.used_for is not None and self.label is not None and (self.label.success or self.learnt)


@dataclass(frozen=True)
class Verdict:
    """An episode's row in metrics.json."""

    episode_index: int
    outcome: Finding
    task: str
    policy: str
    success: bool | None
    category: str
    mode: str
    onset_frame: int | None
    used_for: Use | None
    reason: str | None = None
    """Why it has no score."""
    finite: bool | None = None
    peak: float | None = None
    peak_frame: int | None = None
    margin: float | None = None
    """How far the episode rose above its threshold, in the units of the threshold's height."""
    alarm: bool | None = None
    alarm_frame: int | None = None
    """The first frame with an alarm."""
    detection_frame: int | None = None
    """In a failure, the first one from the onset on."""
    time_to_alarm: float | None = None
    channel: str | None = None
    """The one behind the detection, or else the first alarm, or else the peak."""
    counted_peak: float | None = None
    counted_peak_frame: int | None = None
    counted_channel: str | None = None
    """These three are of the peak from the onset on."""
    explanation: str | None = None
    """What `channel` saw at the detection, or else at the first alarm."""


def judge(entry: Entry, threshold: Threshold | None) -> Verdict:
    curve, label = entry.result, entry.label
    onset = label.onset_frame if label else None
    verdict = Verdict(
        episode_index=curve.episode_index,
        outcome="unscored",
        task=entry.task,
        policy=entry.policy,
        success=label.success if label else None,
        category=label.category if label else "",
        mode=label.mode if label else "",
        onset_frame=onset,
        used_for=entry.used_for,
    )
    if isinstance(curve, Unscored):
        return replace(verdict, reason=curve.reason)
    finite = bool(np.isfinite(curve.peak))
    ranked = np.where(np.isfinite(curve.scores), curve.scores, np.inf)
    first = min(int(curve.frames.searchsorted(onset or 0)), len(ranked) - 1)
    top, counted = int(ranked.argmax()), first + int(ranked[first:].argmax())
    alarms = np.flatnonzero(threshold.alarms(curve.scores)).tolist() if threshold else []
    hits = [step for step in alarms if verdict.success is False and curve.frames[step] >= (onset or 0)]
    detection = int(curve.frames[hits[0]]) if hits else None
    return replace(
        verdict,
        outcome=_outcome(entry, threshold is not None, bool(alarms), bool(hits)),
        finite=finite,
        peak=curve.peak if finite else None,
        peak_frame=int(curve.frames[top]),
        margin=float(threshold.standardise(curve.scores).max() - threshold.height)
        if threshold and finite
        else None,
        alarm=bool(alarms) if threshold else None,
        alarm_frame=int(curve.frames[alarms[0]]) if alarms else None,
        detection_frame=detection,
        time_to_alarm=None if detection is None or onset is None else (detection - onset) / curve.fps,
        channel=curve.top_channels[(hits or alarms or [top])[0]],
        counted_peak=float(ranked[counted]) if np.isfinite(ranked[counted]) else None,
        counted_peak_frame=int(curve.frames[counted]),
        counted_channel=curve.top_channels[counted],
    )


def in_order(verdicts: Iterable[Verdict]) -> list[Verdict]:
    """By outcome, then the most suspect first: failures that score low, and all else that scores high."""

    def key(verdict: Verdict) -> tuple[int, float, int]:
        height = next(value for value in (verdict.margin, verdict.peak, np.inf) if value is not None)
        rising = verdict.outcome in ("missed", "failure")
        return get_args(Finding).index(verdict.outcome), height if rising else -height, verdict.episode_index

    return sorted(verdicts, key=key)


def _outcome(entry: Entry, has_threshold: bool, alarm: bool, detected: bool) -> Finding:
    if entry.label is None:
        return "ranked" if not has_threshold else "alarm" if alarm else "no_alarm"
    if entry.excluded:
        return "excluded"
    if entry.label.success:
        return "success" if not has_threshold else "false_alarm" if alarm else "quiet"
    return "failure" if not has_threshold else "detected" if detected else "missed"
