"""Where the arm has been, and the last point there from which the policy can try again."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..score.robot import grippers
from ..verdict import Verdict
from .way_back import Pose

_MOST_STEPS = 3000
_LONGEST_STEP = 0.15
_NORMAL_SHARE = 0.6
# The score takes this long to answer to a failure.
_DELAY_SECONDS = 1.0
# Tries that begin again just above the object succeed less often.
_APPROACH_SECONDS = 3.0
_GRIP_SHARE = 0.25


class _Step(NamedTuple):
    time: float
    moved: float
    """Seconds of motion up to it, without pauses and retries."""
    pose: Pose


class Path:
    def __init__(self) -> None:
        self._steps: deque[_Step] = deque(maxlen=_MOST_STEPS)
        self._normal_at = math.inf

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, time: float, pose: Pose) -> None:
        last = self._steps[-1] if self._steps else _Step(time, 0.0, pose)
        self._steps.append(_Step(time, last.moved + min(time - last.time, _LONGEST_STEP), pose))

    def note(self, verdict: Verdict) -> None:
        if verdict.time is None or verdict.score is None or verdict.threshold is None:
            return
        if verdict.score <= _NORMAL_SHARE * verdict.threshold or self._normal_at == math.inf:
            self._normal_at = verdict.time

    def way_back(self, seconds: float | None = None) -> list[Pose]:
        """From the newest pose to the last normal one, or over the last `seconds` of motion."""
        steps = list(self._steps)
        moved = np.array([step.moved for step in steps])
        if seconds is None:
            normal = max((step.moved for step in steps if step.time <= self._normal_at), default=moved[0])
            goal = min(normal - _DELAY_SECONDS, moved[_last_grip(steps)] - _APPROACH_SECONDS)
        else:
            goal = moved[-1] - seconds
        return [step.pose for step in reversed(steps[min(moved.searchsorted(goal), len(steps) - 1) :])]

    def drop(self, count: int) -> None:
        """The newest steps, which the arm has gone back over."""
        for _ in range(count):
            self._steps.pop()


def _last_grip(steps: list[_Step]) -> int:
    """The last step before a gripper took its present setting. What it lost must be picked up again."""
    names = list(steps[-1].pose)
    jaws = np.array([[step.pose.get(names[at], 0.0) for at in grippers(names)] for step in steps])
    other = np.flatnonzero((np.abs(jaws - jaws[-1:]) > _GRIP_SHARE * np.ptp(jaws, axis=0)[None]).any(axis=1))
    return int(other[-1]) if len(other) else len(steps) - 1
