"""The robot as training found it: its joints, their units and the names of its cameras."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

# Degrees, radians, fractions and encoder ticks differ by 11 times or more; another workspace by far less.
_UNIT_FACTOR = 8.0
_GRIPPER = re.compile(r"grip|jaw|finger", re.IGNORECASE)
_CAMERA_PREFIX = re.compile(r"^(observation\.images\.|observation\.|video\.)")


@dataclass(frozen=True)
class RobotSpec:
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]
    anchors: tuple[int | None, ...]
    """For each action, the state that it is an absolute target of; None for a velocity or a switch."""
    switches: tuple[bool, ...]
    """Which of the actions without an anchor are settings, such as a gripper's, rather than velocities."""
    action_scale: tuple[float, ...]
    """Typical size of a command within a window, relative to its anchor."""
    state_mean: tuple[float, ...]
    state_scale: tuple[float, ...]
    action_size: tuple[float, ...]
    state_size: tuple[float, ...]
    """The sizes are the largest usual magnitudes, which betray the units."""
    periods: tuple[float, ...] = ()
    """A full turn of each joint whose readings wrap round, and 0 for the others. Empty if none does."""

    @property
    def absolute(self) -> Bool[np.ndarray, "action"]:
        return np.array([anchor is not None for anchor in self.anchors])

    @property
    def held(self) -> Bool[np.ndarray, "action"]:
        """The commands that stay in force while the arm rests: targets and switches. A velocity is then 0."""
        return self.absolute | np.array(self.switches)

    def joint_name(self, joint: int) -> str:
        """Its number, where the dataset gave no names."""
        return plain_names(self.state_names)[joint] if self.state_names else str(joint)

    def origins(self, states: Float[np.ndarray, "row joint"]) -> Float[np.ndarray, "row action"]:
        """What each command is made relative to."""
        return origins_of(self.anchors, states)


def origins_of(
    anchors: Sequence[int | None], states: Float[np.ndarray, "row joint"]
) -> Float[np.ndarray, "row action"]:
    return np.stack(
        [np.zeros_like(states[:, 0]) if joint is None else states[:, joint] for joint in anchors], axis=1
    )


def other_units(
    size: Float[np.ndarray, "joint"], trained: Float[np.ndarray, "joint"], positions: bool
) -> float | None:
    """How many times as large as in training the values are, if only other units can explain it."""
    # A gripper often keeps its own unit, so the typical joint decides, weighted to those of some size.
    large = (trained > 0.05 * np.median(trained)) if len(trained) else np.zeros(0, bool)
    if not large.any():
        return None
    ratio = float(np.median(size[large] / trained[large]))
    # Small velocities are an arm that hardly moves, which is for the detector to judge.
    return ratio if ratio > _UNIT_FACTOR or (positions and ratio < 1 / _UNIT_FACTOR) else None


def plain_names(names: Iterable[str]) -> list[str]:
    """LeRobot has called the same joint `main_gripper` and `gripper.pos`."""
    return [name.removeprefix("main_").removesuffix(".pos") for name in names]


def grippers(names: Sequence[str]) -> list[int]:
    """The places of those that are named like one."""
    return [index for index, name in enumerate(names) if _GRIPPER.search(name)]


def short_name(camera: str) -> str:
    return _CAMERA_PREFIX.sub("", camera)
