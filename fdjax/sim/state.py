"""What the scene reports. Lengths are metres and angles radians, except for joints, which are LeRobot's."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

ROBOT_TYPE = "so101_follower"
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
JOINT_COLUMNS = tuple(f"{joint}.pos" for joint in JOINTS)
JAW = JOINTS.index("gripper")
CUBE_HALF = 0.015
JAW_OPEN = 39.0
JAW_ON_CUBE = 25.5
JAW_SHUT = 12.0

Joints: TypeAlias = Float[np.ndarray, "6"]
"""In the order of JOINTS: degrees, and 0 (shut) to 100 for the gripper."""
Vector: TypeAlias = Float[np.ndarray, "3"]


@dataclass(frozen=True)
class Pose:
    position: Vector
    rotation: Float[np.ndarray, "3 3"]

    @property
    def yaw(self) -> float:
        """The heading of the more level of the x and y axes, which for a cube is that of a side."""
        axis = int(np.argmin(np.abs(self.rotation[2, :2])))
        return float(np.arctan2(self.rotation[1, axis], self.rotation[0, axis]))

    def local(self, point: Vector) -> Vector:
        return self.rotation.T @ (point - self.position)


@dataclass(frozen=True)
class State:
    """One instant: enough to judge it, and to draw it later."""

    time: float
    joints: Joints
    tool: Pose
    """Where the centre of a held cube is."""
    camera: Pose
    cube: Pose
    decoy: Pose
    goal: Vector
    """Where the cube's centre is when it is perfectly placed."""
    intruder: Vector
    held: bool
    """Both fingertips touch the cube."""
    touched: bool
    """Some part of the gripper touches the cube."""
    over_goal: bool
    """The cube's centre is above the goal's surface, at any height."""
    light: float
    """The share of the usual light that is on."""
    camera_knock: Vector
    """How far the wrist camera is turned in its mount, as a rotation vector in its own frame."""
    qpos: Float[np.ndarray, "coordinate"]
    mocap: Float[np.ndarray, "body 7"]


def distance(a: Vector, b: Vector) -> float:
    return float(np.linalg.norm(a - b))


def heading(angle: float) -> Vector:
    """A level unit vector."""
    return np.array([np.cos(angle), np.sin(angle), 0.0])


def ease(fraction: float) -> float:
    """From 0 to 1 as `fraction` goes from 0 to 1, starting and ending at rest."""
    fraction = min(max(fraction, 0.0), 1.0)
    return fraction * fraction * (3 - 2 * fraction)
