"""What a guard needs of an arm, and the poses that pass between them."""

import math
from typing import Protocol, runtime_checkable

from ..errors import UserError
from ..recovery.way_back import Pose
from ..score.robot import grippers
from .inputs import as_array


@runtime_checkable
class Arm(Protocol):
    """A position-controlled arm. A pose has each joint's position by name, in the training data's units."""

    def measure(self) -> Pose:
        """Read the joints now."""

    def drive(self, target: Pose) -> Pose | None:
        """Send a command the usual way, and give what went out, if that may have been clipped."""

    def pin(self, target: Pose) -> None:
        """Send it unclipped: a limit relative to the measured pose would let a loaded joint creep."""


class BadPose(UserError):
    pass


def pose_of(pose: object) -> Pose:
    if not isinstance(pose, dict):
        raise BadPose(f"A pose is a dictionary of positions by joint name, and not a {type(pose).__name__}.")
    numbers = {}
    for name, value in pose.items():
        try:
            numbers[name] = float(as_array(value).item())
        except (TypeError, ValueError):
            raise BadPose(f"A pose has one number for each joint, and {name} is {value!r:.200}.") from None
    return numbers


def finite(pose: Pose) -> Pose:
    return {name: value for name, value in pose.items() if math.isfinite(value)}


def not_finite(pose: Pose) -> str:
    return ", ".join(f"{value} for {name}" for name, value in pose.items() if not math.isfinite(value))


def at_rest(measured: Pose, sent: Pose) -> Pose:
    """The command that keeps an arm as it is."""
    names = list(sent)
    # The jaws grip by aiming past the object: their measured position would let go of it.
    pose = sent | measured | {names[at]: sent[names[at]] for at in grippers(names)}
    return {name: 0.0 if name.endswith(".vel") else value for name, value in pose.items()}
