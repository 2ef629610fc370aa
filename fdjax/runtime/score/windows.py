"""The windows that a detector sees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .actions import action_features
from .pose import pose_features
from .robot import RobotSpec
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Window(NamedTuple):
    """What a detector sees for one score. Holds NumPy arrays on the host and JAX arrays in a kernel."""

    history: Float[Any, "*batch camera history rows columns channel"]
    actions: Float[Any, "*batch horizon feature"]
    following: Float[Any, "*batch camera rows columns channel"]
    """The frame just after the history."""
    target: Float[Any, "*batch camera rows columns channel"]
    pose: Float[Any, "*batch pose"] | None = None
    """The pose model's features at the target, where that model scores too."""


def cut_windows(
    trajectory: Trajectory,
    starts: Int[np.ndarray, "*batch"],
    history: int,
    horizon: int,
    robot: RobotSpec,
    pose: bool = False,
) -> Window:
    past = starts[..., None] + np.arange(history)
    anchor = past[..., -1]
    target = anchor + horizon

    def latents(ticks: Int[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        return np.stack([camera[ticks] for camera in trajectory.latents], axis=starts.ndim, dtype=np.float32)

    commands = trajectory.commands[anchor[..., None] + np.arange(horizon)]
    return Window(
        history=latents(past),
        actions=action_features(commands, trajectory.origins[anchor], np.array(robot.action_scale)),
        following=latents(anchor + 1),
        target=latents(target),
        pose=pose_features(trajectory, np.asarray(target), robot) if pose else None,
    )
