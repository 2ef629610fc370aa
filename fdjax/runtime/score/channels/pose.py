"""The channels that read the pose model: does the arm do what a demonstration did at such a view?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from ..course import MOVE_TICKS, Course, Markers, Standing
from ..pose import LAGS, PoseEvidence, misfit
from ..trace import Trace, recent, root_mean_square, running_mean
from .protocol import Channel, Demonstrations

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_OFFSET_TICKS = 6
_SURPRISE_TICKS = 16
_LONGEST_NOISE = 2.0


class _Pose(Channel):
    family, scaled_on, reads_pose, history = "pose", "training", True, MOVE_TICKS + 1

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self.course = Course(*(tensors[name].item() for name in Course.__dataclass_fields__))
        self.usual = tensors["usual"].item()

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        course = Course.fit(demonstrations.trajectories, demonstrations.poses, demonstrations.robot)
        usual = np.median(np.concatenate([_surprise(pose.noise) for pose in demonstrations.poses]))
        return {name: np.array(value) for name, value in (asdict(course) | {"usual": usual}).items()}

    def done(self, trace: Trace) -> Bool[np.ndarray, "step"]:
        return trace.memory["standing"].done >= 1

    def _standing(self, trace: Trace) -> Standing:
        assert trace.pose is not None
        markers = trace.memory.setdefault("markers", Markers(resumed=trace.start > 0))
        standing = trace.memory["standing"] = self.course.follow(markers, trace, trace.pose)
        return standing

    def _watched(self, trace: Trace) -> tuple[Float[np.ndarray, "step feature"], Float[np.ndarray, "step"]]:
        """The noise, and how much each step counts. After a hold, the motion's history must fill again."""
        assert isinstance(trace.pose, PoseEvidence)
        weights, ticks = 1 - self._standing(trace).idle, trace.memory.get("ticks", 0)
        trace.memory["ticks"] = ticks + trace.steps
        if trace.memory["markers"].resumed:
            weights = weights * np.minimum((ticks + np.arange(trace.steps)) / max(LAGS), 1)
        return trace.pose.noise[-trace.steps :], weights


class PoseOffset(_Pose):
    """The running mean of the noise. A policy's jitter cancels in it, and an empty gripper does not."""

    name, least_unit = "pose offset", 0.1

    def read(self, trace: Trace) -> Float[np.ndarray, "step"]:
        noise, weights = self._watched(trace)
        noise = noise * weights[:, None]
        noise = noise / np.sqrt(1 + np.square(noise).mean(axis=1, keepdims=True) / _LONGEST_NOISE**2)
        return root_mean_square(running_mean(noise, _OFFSET_TICKS, trace.memory))

    def explain(self, trace: Trace) -> str:
        squares = np.square(trace.memory["mean"])
        return f"At such a view, the demonstrations differed in {misfit(squares, trace.robot)}."


class PoseSurprise(_Pose):
    """The log of the squared noise, averaged over a longer time."""

    name, least_unit = "pose surprise", 0.1

    def read(self, trace: Trace) -> Float[np.ndarray, "step"]:
        noise, weights = self._watched(trace)
        before = trace.memory.get("excess", np.zeros(_SURPRISE_TICKS))
        excess = np.concatenate([before, weights * (_surprise(noise) - self.usual)])
        trace.memory["excess"] = excess[-_SURPRISE_TICKS:]
        return recent(excess, _SURPRISE_TICKS)[-trace.steps :].mean(axis=-1)

    def explain(self, trace: Trace) -> str:
        assert trace.pose is not None
        squares = np.square(trace.pose.noise[-self.history :]).sum(axis=0)
        return f"At the last views, the demonstrations differed in {misfit(squares, trace.robot)}."


class LostTime(_Pose):
    name, least_unit = "lost time", 8.0

    def read(self, trace: Trace) -> Float[np.ndarray, "step"]:
        return self._standing(trace).lost

    def explain(self, trace: Trace) -> str:
        return "The task is not done, and the arm has stopped or only goes where it has been."


def _surprise(noise: Float[np.ndarray, "tick feature"]) -> Float[np.ndarray, "tick"]:
    return np.log(np.square(noise).mean(axis=1) + 1e-6)
