"""The servos do not do as asked. The recorded action stays the requested one."""

import numpy as np

from fdjax.sim.faults import signs
from fdjax.sim.faults.fault import Fault
from fdjax.sim.state import JAW, JOINTS, Joints


class _Seizure(Fault):
    category = "sensing_actuation"
    joint: int

    def actuate(self, requests: list[Joints]) -> Joints:
        target = requests[-1].copy()
        if self.active:
            target[self.joint] = requests[self.start_frame - 1][self.joint]
        return target


class JointStuck(_Seizure):
    mode = "joint_stuck"
    signs = (signs.arm_off_command,)

    def draw(self) -> None:
        self.joint = int(self.rng.integers(3))
        self.start = self.before_grasp(0.5, 1.1) if self.subtle else self.until_held(0.7)
        self.seconds = self.brief((0.8, 1.3))


class JawJammed(_Seizure):
    mode = "jaw_jammed"
    signs = (signs.jaws_off_rehearsal,)

    def draw(self) -> None:
        self.joint = JAW
        self.start, self.seconds = self.before_grasp(0.3, 0.6), self.brief((0.8, 1.2))


class JointOffset(Fault):
    mode = "joint_offset"
    category = "sensing_actuation"
    signs = (signs.arm_off_command,)

    def draw(self) -> None:
        self.start = self.until_held(0.7)
        degrees = self.rng.choice((-1, 1)) * self.size((12, 20), (4, 8))
        self.offset = degrees * np.eye(len(JOINTS))[self.rng.integers(4)]

    def actuate(self, requests: list[Joints]) -> Joints:
        return requests[-1] + self.offset * self.ramp(0.2)


class CommandDelay(Fault):
    mode = "command_delay"
    category = "sensing_actuation"
    signs = (signs.arm_off_command, signs.jaws_off_rehearsal)

    def draw(self) -> None:
        self.start = self.until_held(0.5)
        self.delay = round(self.size((1.2, 1.8), (0.5, 0.9)) * self.scene.fps)

    def actuate(self, requests: list[Joints]) -> Joints:
        now = len(requests) - 1
        return requests[min(now, max(now - self.delay, self.start_frame - 1))]


FAULTS = (JointStuck, JawJammed, JointOffset, CommandDelay)
