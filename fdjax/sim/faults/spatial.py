"""The controller takes the arm to the wrong place, or nowhere."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fdjax.sim.faults import signs
from fdjax.sim.faults.fault import Fault
from fdjax.sim.perception import Percept
from fdjax.sim.state import CUBE_HALF, JAW, Joints, Vector


class WrongObject(Fault):
    mode = "wrong_object"
    category = "spatial"
    signs = (signs.decoy_between_jaws, *signs.BAD_GRASP)
    can_be_subtle = False

    def perceive(self, percepts: list[Percept]) -> Percept:
        decoy = self.scene.state.decoy
        return replace(percepts[-1], cube=decoy.position, cube_yaw=decoy.yaw)


class Misplace(Fault):
    mode = "misplace"
    category = "spatial"
    signs = (signs.cube_lowered_off_goal, signs.cube_left_jaws, signs.arm_off_command)

    def draw(self) -> None:
        self.start = self.while_held(0.2, 0.2)
        self.error = (
            self.scene.props.goal_half + self.size((0.035, 0.055), (0.002, 0.015))
        ) * self.direction()

    def perceive(self, percepts: list[Percept]) -> Percept:
        return replace(percepts[-1], goal=percepts[-1].goal + self.error * self.active)


class _Detour(Fault):
    category = "spatial"
    signs = (signs.arm_off_rehearsal,)

    def divert(self, position: Vector) -> Vector:
        raise NotImplementedError

    def request(self, ask: Callable[[], Joints], earlier: list[Joints]) -> Joints:
        target, arm = ask(), self.scene.arm
        if not self.active:
            return target
        return arm.reach(self.divert(arm.tool(target)), arm.yaw(target), target[JAW], near=target)


class Swerve(_Detour):
    mode = "swerve"

    def draw(self) -> None:
        self.start, self.seconds = self.before_grasp(0.45, 0.7), self.size((0.8, 1.1), (0.5, 0.8))
        self.swing = self.size((0.05, 0.08), (0.025, 0.04)) * self.direction()

    def divert(self, position: Vector) -> Vector:
        return position + self.swing * np.sin(np.pi * self.ramp(self.seconds))


class Drift(_Detour):
    mode = "drift"

    def draw(self) -> None:
        self.start = self.until_held(0.6)
        self.offset = self.size((0.07, 0.11), (0.03, 0.05)) * self.direction()

    def divert(self, position: Vector) -> Vector:
        return position + self.offset * self.ramp(1.5)


class LowCarry(_Detour):
    mode = "low_carry"
    can_be_subtle = False

    def draw(self) -> None:
        self.start = self.while_held(0.1, 0.3)

    def divert(self, position: Vector) -> Vector:
        return position - np.array([0, 0, position[2] - CUBE_HALF]) * self.ramp(0.5)


class Stall(Fault):
    mode = "stall"
    category = "spatial"
    signs = (signs.arm_off_rehearsal, signs.jaws_off_rehearsal)

    def draw(self) -> None:
        self.start, self.seconds = self.until_held(0.9), self.brief((1.5, 2.5))

    def request(self, ask: Callable[[], Joints], earlier: list[Joints]) -> Joints:
        return earlier[-1] if self.active else ask()


class Dither(Fault):
    mode = "dither"
    category = "spatial"
    signs = Stall.signs

    def draw(self) -> None:
        self.period = self.rng.uniform(0.6, 0.9)
        self.start, self.seconds = self.until_held(0.9), self.period * np.round(self.brief((2, 4)))
        self.depth = self.size((0.3, 0.5), (0.12, 0.25))

    def request(self, ask: Callable[[], Joints], earlier: list[Joints]) -> Joints:
        """Back and forth over the last `depth` seconds of the path, with the jaws as they are."""
        if not self.active:
            return ask()
        path = np.array(earlier[: self.start_frame])
        back = self.depth * np.sin(np.pi * (self.scene.state.time - self.start) / self.period) ** 2
        frame = len(path) - 1 - back * self.scene.fps
        return np.append([np.interp(frame, range(len(path)), joint) for joint in path.T[:JAW]], path[-1, JAW])


FAULTS = (WrongObject, Misplace, Swerve, Drift, LowCarry, Stall, Dither)
