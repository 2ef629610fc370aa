"""How the demonstrations moved, and four channels for ways in which a rollout can differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..trace import Trace, first_trusted, last, recent, root_mean_square
from ..trajectory import Trajectory
from .protocol import Channel, Demonstrations

if TYPE_CHECKING:
    from jaxtyping import Float

_STALL_TICKS = 8
_DITHER_TICKS = 20
_LAGS = 3
_RIDGE = 1e-3
_TINY = 1e-9


class _Dynamics(Channel):
    family, scaled_on = "dynamics", "training"

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        trajectories, state_scale = demonstrations.trajectories, np.array(demonstrations.robot.state_scale)
        inputs = np.concatenate([_inputs(trajectory) for trajectory in trajectories])
        steps = np.concatenate([_steps(trajectory) for trajectory in trajectories])
        size = np.sqrt(np.square(inputs).mean(axis=0)) + _TINY
        scaled = inputs / size
        gram = scaled.T @ scaled / len(scaled) + _RIDGE * np.eye(len(size))
        # A linear model of each joint's step from the recent commands and the pose.
        response = np.linalg.solve(gram, scaled.T @ steps / len(scaled)) / size[:, None]
        usual = np.sqrt(np.square(steps).mean(axis=0))
        # A joint that rested throughout is held to the accuracy of those that moved.
        usual = np.maximum(usual, np.median(usual[usual > 0]) / 4 if usual.any() else 1.0)
        changes = np.concatenate([_changes(trajectory) for trajectory in trajectories])
        return {
            "state_scale": state_scale,
            "response": response,
            "tolerance": (steps - inputs @ response).std(axis=0) + usual / 10,
            # A usual step of the joints, and of each camera's latents.
            "pace": np.array(root_mean_square(steps / state_scale).mean() + _TINY),
            "flicker": changes.mean(axis=0) + _TINY,
        }

    def _travel(self, trajectory: Trajectory) -> Float[np.ndarray, "tick"]:
        return root_mean_square(_steps(trajectory) / self.tensors["state_scale"]) / self.tensors["pace"]

    def _extent(self, trajectory: Trajectory, count: int) -> Float[np.ndarray, "tick"]:
        poses = trajectory.states[first_trusted(trajectory) + 1 :] / self.tensors["state_scale"]
        return root_mean_square(recent(poses, count).std(axis=-1)) / self.tensors["pace"]


class Frozen(_Dynamics):
    """How still each picture was for three ticks while the arm moved. One repeated frame is too few."""

    name, history, weight, least_unit = "frozen", 5, 0.6, 1.0

    def read(self, trace: Trace) -> Float[np.ndarray, "tick camera"]:
        moving = np.minimum(2 * recent(self._travel(trace.trajectory), 3).mean(axis=-1), 1)
        change = recent(_changes(trace.trajectory), 3).max(axis=-1) / self.tensors["flicker"]
        return last(moving[:, None] * np.maximum(-np.log(change + 0.01), 0), trace.steps)

    def explain(self, trace: Trace) -> str:
        return "The picture stood still while the arm moved."


class JointTracking(_Dynamics):
    """How far the worst joint strayed from its commands over three ticks. A fast move is allowed more."""

    name, history, weight, least_unit = "joints", 4 + _LAGS, 0.72, 0.5

    def read(self, trace: Trace) -> Float[np.ndarray, "tick"]:
        return last(np.log1p(self._strayed(trace.trajectory).max(axis=1)), trace.steps)

    def explain(self, trace: Trace) -> str:
        joint = int(self._strayed(trace.trajectory)[-1].argmax())
        return f"Joint {trace.robot.joint_name(joint)} did not follow its commands."

    def _strayed(self, trajectory: Trajectory) -> Float[np.ndarray, "tick joint"]:
        expected = _inputs(trajectory) @ self.tensors["response"]
        missed = np.abs(recent(_steps(trajectory) - expected, 3).mean(axis=-1))
        return missed / (self.tensors["tolerance"] + 0.3 * recent(np.abs(expected), 3).mean(axis=-1))


class Stall(_Dynamics):
    """How little ground the joints covered lately; 0 at the usual pace."""

    name, history, weight, least_unit = "stall", _STALL_TICKS + 2, 0.85, 1.5
    default = False

    def read(self, trace: Trace) -> Float[np.ndarray, "tick"]:
        extent = self._extent(trace.trajectory, _STALL_TICKS) / np.arange(_STALL_TICKS).std()
        return last(-np.log(extent + 0.03)[_STALL_TICKS - 1 :], trace.steps)

    def explain(self, trace: Trace) -> str:
        return "The arm has hardly moved."


class Dither(_Dynamics):
    """How long a way the joints went for the ground that they covered."""

    name, history, weight, least_unit = "dither", _DITHER_TICKS + 2, 0.7, 1.0
    default = False

    def read(self, trace: Trace) -> Float[np.ndarray, "tick"]:
        way = recent(self._travel(trace.trajectory), _DITHER_TICKS).sum(axis=-1)
        ratio = way / (self._extent(trace.trajectory, _DITHER_TICKS) + 1)
        return last(ratio[_DITHER_TICKS // 2 :], trace.steps)

    def explain(self, trace: Trace) -> str:
        return "The arm has gone back and forth without getting anywhere."


def _steps(trajectory: Trajectory) -> Float[np.ndarray, "tick joint"]:
    return np.diff(trajectory.states[first_trusted(trajectory) :].astype(np.float64), axis=0)


def _changes(trajectory: Trajectory) -> Float[np.ndarray, "tick camera"]:
    steps = (np.diff(camera[first_trusted(trajectory) :], axis=0) for camera in trajectory.latents)
    return np.stack([root_mean_square(step) for step in steps], axis=1, dtype=np.float64)


def _inputs(trajectory: Trajectory) -> Float[np.ndarray, "tick feature"]:
    first = first_trusted(trajectory)
    commands, origins = trajectory.commands[first:].astype(np.float64), trajectory.origins[first:-1]
    lagged = recent(commands.mean(axis=1), _LAGS) - origins[..., None]
    constant = np.ones((len(commands), 1))
    return np.hstack(
        [lagged.reshape(len(commands), -1), commands[:, -1] - origins, trajectory.states[first:-1], constant]
    )
