"""How the demonstrations moved, and five ways in which a rollout can differ: none needs a network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..trace import first_trusted, recent, root_mean_square
from ..trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

STALL_TICKS = 8
DITHER_TICKS = 20

_JUMP_TICKS = 5
_LAGS = 3
_RIDGE = 1e-3
_TINY = 1e-9


@dataclass(frozen=True)
class Dynamics:
    """Each reading is a value per tick, of which the last belongs to the trajectory's last."""

    state_scale: Float[np.ndarray, "joint"]
    response: Float[np.ndarray, "feature joint"]
    """A linear model of each joint's step from the recent commands and the pose."""
    tolerance: Float[np.ndarray, "joint"]
    pace: Float[np.ndarray, ""]
    """A usual step of the joints."""
    flicker: Float[np.ndarray, "camera"]
    """A usual step of each camera's latents."""

    @classmethod
    def fit(cls, trajectories: Sequence[Trajectory], state_scale: Sequence[float]) -> Dynamics:
        inputs = np.concatenate([_inputs(trajectory) for trajectory in trajectories])
        steps = np.concatenate([_steps(trajectory) for trajectory in trajectories])
        size = np.sqrt(np.square(inputs).mean(axis=0)) + _TINY
        scaled = inputs / size
        gram = scaled.T @ scaled / len(scaled) + _RIDGE * np.eye(len(size))
        response = np.linalg.solve(gram, scaled.T @ steps / len(scaled)) / size[:, None]
        usual = np.sqrt(np.square(steps).mean(axis=0))
        # A joint that rested throughout is held to the accuracy of those that moved.
        usual = np.maximum(usual, np.median(usual[usual > 0]) / 4 if usual.any() else 1.0)
        changes = np.concatenate([_changes(trajectory) for trajectory in trajectories])
        return cls(
            state_scale=np.array(state_scale),
            response=response,
            tolerance=(steps - inputs @ response).std(axis=0) + usual / 10,
            pace=np.array(root_mean_square(steps / state_scale).mean() + _TINY),
            flicker=changes.mean(axis=0) + _TINY,
        )

    def tracking(self, trajectory: Trajectory) -> Float[np.ndarray, "tick"]:
        """How far the worst joint strayed from its commands over three ticks. A fast move is allowed more."""
        expected = _inputs(trajectory) @ self.response
        missed = np.abs(recent(_steps(trajectory) - expected, 3).mean(axis=-1))
        return np.log1p(
            (missed / (self.tolerance + 0.3 * recent(np.abs(expected), 3).mean(axis=-1))).max(axis=1)
        )

    def frozen(self, trajectory: Trajectory) -> Float[np.ndarray, "tick camera"]:
        """How still each picture was for three ticks while the arm moved. One repeated frame is too few."""
        moving = np.minimum(2 * recent(self._travel(trajectory), 3).mean(axis=-1), 1)
        change = recent(_changes(trajectory), 3).max(axis=-1) / self.flicker
        return moving[:, None] * np.maximum(-np.log(change + 0.01), 0)

    def stall(self, trajectory: Trajectory) -> Float[np.ndarray, "tick"]:
        """How little ground the joints covered lately; 0 at the usual pace."""
        usual = np.arange(STALL_TICKS).std()
        return -np.log(self._extent(trajectory, STALL_TICKS) / usual + 0.03)[STALL_TICKS - 1 :]

    def dither(self, trajectory: Trajectory) -> Float[np.ndarray, "tick"]:
        """How long a way the joints went for the ground that they covered."""
        way = recent(self._travel(trajectory), DITHER_TICKS).sum(axis=-1)
        return (way / (self._extent(trajectory, DITHER_TICKS) + 1))[DITHER_TICKS // 2 :]

    def _travel(self, trajectory: Trajectory) -> Float[np.ndarray, "tick"]:
        return root_mean_square(_steps(trajectory) / self.state_scale) / self.pace

    def _extent(self, trajectory: Trajectory, count: int) -> Float[np.ndarray, "tick"]:
        poses = trajectory.states[first_trusted(trajectory) + 1 :] / self.state_scale
        return root_mean_square(recent(poses, count).std(axis=-1)) / self.pace


def _steps(trajectory: Trajectory) -> Float[np.ndarray, "tick joint"]:
    return np.diff(trajectory.states[first_trusted(trajectory) :].astype(np.float64), axis=0)


def _changes(trajectory: Trajectory) -> Float[np.ndarray, "tick camera"]:
    steps = (np.diff(camera[first_trusted(trajectory) :], axis=0) for camera in trajectory.latents)
    return np.stack([root_mean_square(step) for step in steps], axis=1, dtype=np.float64)


def jumps(
    latents: Float[np.ndarray, "tick rows columns channel"], steps: int
) -> Float[np.ndarray, "steps rows columns"]:
    """How much more each patch changed a tick ago than just before and since. Real motion is not so brief."""
    needed = latents[-steps - _JUMP_TICKS :]
    change = np.sqrt(np.square(np.diff(needed, axis=0, prepend=needed[:1])).mean(axis=-1))
    around = recent(change, _JUMP_TICKS)[-steps:]
    return around[..., -2] - np.maximum(around[..., :-2].max(axis=-1), around[..., -1])


def _inputs(trajectory: Trajectory) -> Float[np.ndarray, "tick feature"]:
    first = first_trusted(trajectory)
    commands, origins = trajectory.commands[first:].astype(np.float64), trajectory.origins[first:-1]
    lagged = recent(commands.mean(axis=1), _LAGS) - origins[..., None]
    constant = np.ones((len(commands), 1))
    return np.hstack(
        [lagged.reshape(len(commands), -1), commands[:, -1] - origins, trajectory.states[first:-1], constant]
    )
