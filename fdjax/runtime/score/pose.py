"""What the pose model explains from the view: the joints, their recent motion and the last command."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .robot import RobotSpec, plain_names
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float, Int

LAGS = (3, 8, 20)
"""The motion is the change of pose over each of these numbers of ticks."""


class PoseEvidence(NamedTuple):
    """What the pose model makes of each tick's view."""

    noise: Float[np.ndarray, "tick feature"]
    """The inverse transport of `pose_features`. In a success it is small, and has no lasting sign."""
    phase: Float[np.ndarray, "tick"]
    """How far into the task the view looks: about 0 at the start, and 1 at the end."""
    ending: Float[np.ndarray, "tick"]
    """About 1 where the view looks like the end of a demonstration, and 0 elsewhere."""

    @classmethod
    def unpacked(cls, packed: Float[np.ndarray, "tick value"]) -> PoseEvidence:
        """From the network's output, whose phase runs from -1 to 1."""
        values = packed.astype(np.float64)
        return cls(values[:, :-2], (values[:, -2] + 1) / 2, values[:, -1])


def feature_count(robot: RobotSpec) -> int:
    return (1 + len(LAGS)) * len(robot.state_mean) + len(robot.anchors)


def pose_features(
    trajectory: Trajectory, ticks: Int[np.ndarray, "*batch"], robot: RobotSpec
) -> Float[np.ndarray, "*batch feature"]:
    """At `ticks`, none of which is the first. Before the first tick, the arm is taken to have stood there."""
    states, scale = trajectory.states, np.array(robot.state_scale)
    motions = (np.tanh((states[ticks] - states[np.maximum(ticks - lag, 0)]) / scale) for lag in LAGS)
    command = (trajectory.commands[ticks - 1, -1] - trajectory.origins[ticks]) / np.array(robot.action_scale)
    pose = (states[ticks] - np.array(robot.state_mean)) / scale
    return np.concatenate([pose, *motions, np.arcsinh(command)], axis=-1, dtype=np.float32)


def misfit(squares: Float[np.ndarray, "feature"], robot: RobotSpec) -> str:
    """A clause on the joint, or the command, that has most of these squares."""
    joints = len(robot.state_mean)
    measured = squares[: -len(robot.anchors)].reshape(-1, joints)
    totals, commands = measured.sum(axis=0), squares[-len(robot.anchors) :]
    if commands.max() > totals.max():
        action = int(commands.argmax())
        return f"the command for {plain_names(robot.action_names)[action] if robot.action_names else action}"
    joint = int(totals.argmax())
    return f"the {'motion' if measured[:, joint].argmax() else 'position'} of joint {robot.joint_name(joint)}"
