"""What a score is read from, and the windowed statistics that read it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .pose import PoseEvidence
from .robot import RobotSpec
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

_EVENING = 0.75


class Evidence(NamedTuple):
    """What a detector makes of windows. Holds NumPy arrays on the host and JAX arrays in a kernel."""

    surprise: Float[Any, "*batch camera rows columns"]
    """Not negative. Its sum over a camera's patches is the method's published score."""
    log_std: Float[Any, "*batch camera"]
    """The mean log of the standard deviation that the forecast allowed; 0 for a model without one."""
    pose: Float[Any, "*batch value"] | None = None
    """The pose model's output, which fdjax adds to a detector's."""

    @classmethod
    def of(cls, error: Float[Any, "camera rows columns channel"]) -> Evidence:
        """The squared error of one window's patches."""
        return cls((error * error).sum(axis=-1), np.zeros(len(error), np.float32))

    @property
    def evened(self) -> Float[np.ndarray, "*batch camera rows columns"]:
        """The surprise without most of the window's overall strictness; that between its patches stays.

        Where the demonstrations held still the forecast is very strict, and a policy's twitch there would
        outweigh a dropped object.
        """
        return self.surprise.astype(np.float64) * np.exp(2 * _EVENING * self.log_std)[..., None, None]

    def between(self, start: int, stop: int) -> Evidence:
        pose = None if self.pose is None else self.pose[start:stop]
        return Evidence(self.surprise[start:stop], self.log_std[start:stop], pose)

    @classmethod
    def joined(cls, parts: Sequence[Evidence]) -> Evidence:
        surprise, log_std, pose = zip(*parts, strict=True)
        poses = None if pose[0] is None else np.concatenate(pose)
        return cls(np.concatenate(surprise), np.concatenate(log_std), poses)


class Trace(NamedTuple):
    """What a channel reads: a whole episode offline, and its last ticks on the robot."""

    trajectory: Trajectory
    surprise: Float[np.ndarray, "window camera rows columns"]
    """The detector's, of the windows that end at the last ticks. 1 is usual for each patch."""
    robot: RobotSpec
    steps: int
    """How many of the last ticks need a value."""
    memory: dict[str, Any]
    """The channel's own, for one episode. It starts empty, and so it does again after a hold."""
    pose: PoseEvidence | None = None
    """The pose model's, of the same ticks as `surprise`, if a channel reads it."""
    start: int = 0
    """How many of the episode's ticks came before `trajectory`."""
    demonstration: int | None = None
    """Which of the demonstrations given to `fit` this is, while a channel is scaled on those."""
    endless: bool = False
    """Whether the work has no episodes, and so comes back to where it has been."""


def recent(values: Float[np.ndarray, "tick ..."], count: int) -> Float[np.ndarray, "tick ... count"]:
    """At each tick, its value and those just before it. Before the first tick, the first value stands in."""
    return sliding_window_view(np.concatenate([values[:1].repeat(count - 1, axis=0), values]), count, axis=0)


def running_mean(
    values: Float[np.ndarray, "step *rest"], ticks: int, memory: dict[str, Any]
) -> Float[np.ndarray, "step *rest"]:
    """Exponential, with a time constant of `ticks`. It starts from 0, and goes on from `memory["mean"]`."""
    means, mean = np.empty(values.shape), memory.get("mean", 0.0)
    for step, newest in enumerate(values):
        mean = means[step] = mean + (newest - mean) / ticks
    memory["mean"] = mean
    return means


def last(values: Float[np.ndarray, "tick *rest"], steps: int) -> Float[np.ndarray, "steps *rest"]:
    """With zeros in front, if the trajectory is too short to have that many."""
    return np.concatenate([np.zeros((max(steps - len(values), 0), *values.shape[1:])), values[-steps:]])


def root_mean_square(values: Float[np.ndarray, "tick ..."]) -> Float[np.ndarray, "tick"]:
    return np.sqrt(np.square(values).mean(axis=tuple(range(1, values.ndim))))


def first_trusted(trajectory: Trajectory) -> int:
    """The first tick to trust. Some recorders store the last episode's final state in the first row."""
    return int(len(trajectory.states) > 2)


def worst(
    patches: Float[np.ndarray, "tick camera rows columns"], share: float
) -> Float[np.ndarray, "tick camera"]:
    """The mean of the highest patches."""
    ordered = np.sort(patches.reshape(*patches.shape[:2], -1))
    return ordered[..., -max(round(share * ordered.shape[-1]), 1) :].mean(axis=-1, dtype=np.float64)


def whereabouts(patches: Float[np.ndarray, "rows columns"]) -> str:
    """Where in the picture the highest patch lies, as in "the upper left"."""
    row, column = (
        int(3 * (place + 0.5) / side)
        for place, side in zip(np.unravel_index(patches.argmax(), patches.shape), patches.shape, strict=True)
    )
    words = ("upper", "", "lower")[row], ("left", "", "right")[column]
    return f"the {' '.join(words)}" if all(words) else f"the {''.join(words) or 'middle'} part"
