"""The jaws fail to take, keep or release the cube."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fdjax.sim.faults import signs
from fdjax.sim.faults.fault import Fault
from fdjax.sim.perception import Percept
from fdjax.sim.state import JAW, JAW_ON_CUBE, JAW_OPEN, JAW_SHUT, Joints, Vector


class _MisjudgedCube(Fault):
    category = "grasp"
    signs = signs.BAD_GRASP
    error: Vector

    def perceive(self, percepts: list[Percept]) -> Percept:
        return replace(percepts[-1], cube=percepts[-1].cube + self.error)


class MissedGrasp(_MisjudgedCube):
    mode = "missed_grasp"

    def draw(self) -> None:
        self.error = self.size((0.035, 0.05), (0.02, 0.028)) * self.past_the_jaws()


class HighGrasp(_MisjudgedCube):
    mode = "high_grasp"

    def draw(self) -> None:
        self.error = np.array([0, 0, self.size((0.035, 0.05), (0.022, 0.028))])


class Slip(Fault):
    mode = "slip"
    category = "grasp"
    signs = (signs.cube_off_rehearsal,)

    def draw(self) -> None:
        self.start = self.while_held(0.08, 0.2) if self.subtle else self.while_held(0.25, 0.5)

    def disturb(self) -> None:
        if self.active:
            self.scene.drop_cube()


class _WrongJaw(Fault):
    """The controller asks for an opening between `least` and `most`."""

    category = "grasp"
    least, most = 0.0, 100.0

    def request(self, ask: Callable[[], Joints], earlier: list[Joints]) -> Joints:
        target = ask()
        return np.append(target[:JAW], np.clip(target[JAW], self.least, self.most)) if self.active else target


class LooseGrip(_WrongJaw):
    mode = "loose_grip"
    signs = (signs.jaws_off_rehearsal, signs.cube_off_rehearsal)

    def draw(self) -> None:
        self.start = self.grasp_time - 0.6
        self.least = JAW_ON_CUBE + self.size((8, 12), (1, 3))


class EarlyRelease(_WrongJaw):
    mode = "early_release"
    signs = (signs.cube_left_jaws,)

    def draw(self) -> None:
        self.start, self.seconds = self.while_held(0.2, 0.55), self.brief((0.2, 0.35))
        self.least = JAW_ON_CUBE + 4 if self.subtle else JAW_OPEN


class NoRelease(_WrongJaw):
    mode = "no_release"
    signs = (signs.jaws_off_rehearsal,)
    can_be_subtle = False

    def draw(self) -> None:
        self.start, self.most = self.while_held(0.5, 0.5), JAW_SHUT


FAULTS = (MissedGrasp, HighGrasp, Slip, LooseGrip, EarlyRelease, NoRelease)
