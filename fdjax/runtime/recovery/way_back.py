"""The arm's own path, played backward at a limited speed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..score.robot import grippers

if TYPE_CHECKING:
    from jaxtyping import Float

Pose = dict[str, float]

_LONGEST_STEP = 0.1
_GRIPPER_SECONDS = 0.4
_EMPTY_SHARE = 0.1
_NEAR_SHARE = 0.5
_PATIENCE_SECONDS = 0.5
_SETTLING_SECONDS = 0.15


class Blocked(Exception):
    """The arm does not follow."""


class WayBack:
    """The grippers move backward too, so an object is put down where it was picked up.

    Jaws that hold nothing skip the path's loops, such as the dip to an object that they would now hit.
    The target waits for an arm that is over `tolerance` behind, so it never pushes further into an obstacle.
    """

    def __init__(
        self, poses: Sequence[Pose], measured: Pose, speed: float, tolerance: float, now: float
    ) -> None:
        """`poses` begin where the arm is. No joint but a gripper is faster than `speed` units a second."""
        self._names = [name for name in poses[0] if all(name in pose for pose in poses)]
        points = np.array([[pose[name] for name in self._names] for pose in poses])
        self._is_gripper = np.isin(np.arange(len(self._names)), grippers(self._names))
        travel, gap = np.ptp(points, axis=0), np.abs(points[0] - [measured[name] for name in self._names])
        empty = self._is_gripper.any() and (gap < _EMPTY_SHARE * travel)[self._is_gripper].all()
        self._kept = _without_loops(points[:, ~self._is_gripper], _NEAR_SHARE * tolerance * empty)
        self._points, limits = (
            points[self._kept],
            np.where(self._is_gripper, travel / _GRIPPER_SECONDS + 1e-9, speed),
        )
        self._due = np.cumsum([0, *(np.abs(np.diff(self._points, axis=0)) / limits).max(axis=1)])
        self._tolerance, self._now = tolerance, now
        self._at = self._waited = 0.0

    @property
    def passed(self) -> int:
        """How many poses after the first lie behind it."""
        return self._kept[self._due.searchsorted(self._at, "right") - 1]

    @property
    def arrived(self) -> bool:
        return bool(self._at > self._due[-1] + _SETTLING_SECONDS)

    def step(self, measured: Pose, now: float) -> Pose:
        """The next target. Raises `Blocked`."""
        seconds, self._now = min(now - self._now, _LONGEST_STEP), now
        behind = np.abs(self._target() - [measured[name] for name in self._names]) * ~self._is_gripper
        if behind.max() <= self._tolerance:
            self._at, self._waited = self._at + seconds, 0.0
        elif (waited := self._waited + seconds) < _PATIENCE_SECONDS:
            self._waited = waited
        else:
            raise Blocked(
                f"on the way back, {self._names[behind.argmax()]} stays {behind.max():.3g} from its target. "
                "Clear the way. If nothing is in it, the arm sags: raise the tolerance."
            )
        return dict(zip(self._names, self._target().tolist(), strict=True))

    def _target(self) -> np.ndarray:
        return np.array([np.interp(self._at, self._due, joint) for joint in self._points.T])


def _without_loops(points: Float[np.ndarray, "step joint"], near: float) -> list[int]:
    """The places that are left if the way goes on from each at the last that is `near` it."""
    kept = [0]
    while (at := kept[-1]) < len(points) - 1:
        close = np.flatnonzero(np.abs(points[at:] - points[at]).max(axis=1) < near)
        kept.append(at + max(int(close.max(initial=0)), 1))
    return kept
