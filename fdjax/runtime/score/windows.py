"""The windows that a detector sees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .actions import action_features
from .pose import pose_features
from .robot import RobotSpec
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Shaped


class Window(NamedTuple):
    """What a detector sees for one score. Holds NumPy arrays on the host and JAX arrays in a kernel."""

    history: Float[Any, "*batch camera history rows columns channel"]
    actions: Float[Any, "*batch horizon feature"]
    following: Float[Any, "*batch camera rows columns channel"]
    """The frame just after the history."""
    target: Float[Any, "*batch camera rows columns channel"]
    pose: Float[Any, "*batch pose"] | None = None
    """The pose model's features at the target, where that model scores too."""


class Cut(NamedTuple):
    """Windows without their latents."""

    frames: Shaped[Any, "..."]
    """Where each window's are: its history, the frame after that and the target, along the second axis."""
    actions: Float[Any, "*batch horizon feature"]
    pose: Float[Any, "*batch pose"] | None = None

    def window(self, latents: Float[Any, "*batch camera frame rows columns channel"]) -> Window:
        history, following, target = (latents[..., part, :, :, :] for part in (slice(-2), -2, -1))
        return Window(history, self.actions, following, target, self.pose)


def shown_ticks(history: int, horizon: int) -> Int[np.ndarray, "frame"]:
    """Those of a window whose frames it holds."""
    return np.append(np.arange(history + 1), history - 1 + horizon)


def cut_at(
    trajectory: Trajectory,
    starts: Int[np.ndarray, "*batch"],
    history: int,
    horizon: int,
    robot: RobotSpec,
    pose: bool = False,
) -> Cut:
    """Its `frames` are ticks."""
    ticks = starts[..., None] + shown_ticks(history, horizon)
    anchor = ticks[..., history - 1]
    commands = trajectory.commands[anchor[..., None] + np.arange(horizon)]
    actions = action_features(commands, trajectory.origins[anchor], np.array(robot.action_scale))
    return Cut(ticks, actions, pose_features(trajectory, ticks[..., -1], robot) if pose else None)


def with_latents(cut: Cut, trajectory: Trajectory) -> Window:
    latents = [camera[cut.frames] for camera in trajectory.latents]
    return cut.window(np.stack(latents, axis=cut.frames.ndim - 1, dtype=np.float32))
