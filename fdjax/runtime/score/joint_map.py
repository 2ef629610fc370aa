"""A robot's joints and commands, as the model takes them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .robot import RobotSpec

if TYPE_CHECKING:
    from jaxtyping import Float


@dataclass(frozen=True)
class JointMap:
    """An angle that wraps round is put next to its usual value. One `rig` of many is then brought to the
    typical robot, a target and its joint together.
    """

    typical: RobotSpec
    rig: RobotSpec | None = None

    def states(self, states: Float[np.ndarray, "*batch joint"]) -> Float[np.ndarray, "*batch joint"]:
        own = self.rig or self.typical
        if own.periods:
            states = unwrapped(states, np.array(own.state_mean), np.array(own.periods))
        return states * self._gains[0] + self._shift if self.rig else states

    def actions(self, actions: Float[np.ndarray, "*batch action"]) -> Float[np.ndarray, "*batch action"]:
        own = self.rig or self.typical
        if own.periods:
            actions = unwrapped(actions, *own.origins(np.array([own.state_mean, own.periods])))
        return actions * self._gains[1] + own.origins(self._shift[None])[0] if self.rig else actions

    @cached_property
    def _gains(self) -> tuple[Float[np.ndarray, "joint"], Float[np.ndarray, "action"]]:
        rig = self.rig or self.typical
        actions = np.divide(self.typical.action_scale, rig.action_scale, dtype=np.float32)
        states = np.divide(self.typical.state_scale, rig.state_scale, dtype=np.float32)
        states[[joint for joint in rig.anchors if joint is not None]] = actions[rig.absolute]
        return states, actions

    @cached_property
    def _shift(self) -> Float[np.ndarray, "joint"]:
        rig = self.rig or self.typical
        return np.subtract(self.typical.state_mean, self._gains[0] * rig.state_mean, dtype=np.float32)


def unwrapped(
    values: Float[np.ndarray, "*batch joint"],
    centres: Float[np.ndarray, "joint"],
    periods: Float[np.ndarray, "joint"],
) -> Float[np.ndarray, "*batch joint"]:
    """Within half a turn of the centres. A period of 0 changes nothing."""
    turns = np.round((values - centres) / np.where(periods > 0, periods, np.inf))
    return (values - turns * periods).astype(values.dtype)
