"""An episode at the model's rate."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .robot import RobotSpec

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Motion(NamedTuple):
    commands: Float[np.ndarray, "interval substep action"]
    origins: Float[np.ndarray, "tick action"]
    states: Float[np.ndarray, "tick joint"]

    def packed(self) -> Float[np.ndarray, "tick value"]:
        """As one array, for storing."""
        commands = self.commands.reshape(len(self.commands), -1)
        return np.hstack([np.pad(commands, ((0, 1), (0, 0))), self.origins, self.states], dtype=np.float32)

    @classmethod
    def unpacked(cls, packed: Float[np.ndarray, "tick value"], robot: RobotSpec) -> Motion:
        actions, joints = len(robot.anchors), len(robot.state_mean)
        commands = packed[:-1, : -actions - joints].reshape(len(packed) - 1, -1, actions)
        return cls(commands, packed[:, -actions - joints : -joints], packed[:, -joints:])


class Trajectory(NamedTuple):
    """Consecutive ticks of one episode. A tick is one step of the model's clock: 0.1 s by default."""

    latents: tuple[Float[np.ndarray, "tick rows columns channel"], ...]
    """One array per camera."""
    commands: Float[np.ndarray, "tick-1 substep action"]
    """Those sent between each tick and the next."""
    origins: Float[np.ndarray, "tick action"]
    """What each command is relative to: its joint's position, or 0 for a velocity."""
    states: Float[np.ndarray, "tick joint"]
    """The measured joints, in the dataset's units."""

    @property
    def motion(self) -> Motion:
        return Motion(self.commands, self.origins, self.states)

    def from_rest(self, count: int, robot: RobotSpec) -> Trajectory:
        """As if the arm had stood for `count` ticks where it is at the second, so that each has a window.

        The first tick goes: some recorders store the last episode's final state there. With no rest,
        nothing changes.
        """
        if not count:
            return self
        ticks = self.rested_ticks(count)
        holding = np.where(robot.held, self.commands[0, -1], 0)
        rest = np.broadcast_to(holding, (count, *self.commands.shape[1:]))
        commands = np.concatenate([rest, self.commands[1:]], dtype=self.commands.dtype)
        latents = tuple(camera[ticks] for camera in self.latents)
        return Trajectory(latents, commands, self.origins[ticks], self.states[ticks])

    def rested_ticks(self, count: int) -> Int[np.ndarray, "tick"]:
        """The tick that each of `from_rest` shows."""
        return np.maximum(np.arange(1 - count, len(self.states)), 1) if count else np.arange(len(self.states))

    def between(self, start: int, stop: int) -> Trajectory:
        """From the tick `start` up to, and without, the tick `stop`."""
        latents, ticks = tuple(camera[start:stop] for camera in self.latents), slice(start, stop)
        return Trajectory(latents, self.commands[start : stop - 1], self.origins[ticks], self.states[ticks])
