"""Something other than the robot changes the scene."""

import numpy as np

from fdjax.sim.faults import signs
from fdjax.sim.faults.fault import Fault
from fdjax.sim.faults.sensing import Blinding
from fdjax.sim.model import INTRUDER_HALF
from fdjax.sim.state import CUBE_HALF, Vector, heading


class CubeMoved(Fault):
    mode = "cube_moved"
    category = "scene"
    signs = (signs.cube_off_rehearsal,)

    def draw(self) -> None:
        self.start, self.seconds = self.before_grasp(0.3, 0.8), 1 / self.scene.fps
        self.velocity = self.size((0.9, 1.2), (0.55, 0.75)) * self.past_the_jaws()

    def disturb(self) -> None:
        if self.active:
            self.scene.push_cube(self.velocity)


class GoalMoved(Fault):
    mode = "goal_moved"
    category = "scene"
    signs = (signs.goal_moved,)

    def draw(self) -> None:
        self.start = self.release_time - self.rng.uniform(0.6, 1.0)
        self.shift = (self.scene.props.goal_half + self.size((0.04, 0.07), (0.003, 0.02))) * self.direction()

    def disturb(self) -> None:
        self.scene.move_goal(self.rehearsal.states[0].goal + self.shift * self.ramp(0.35))


class _Intrusion(Fault):
    """A box slides in from the far side of the table, and stops at `place`."""

    category = "scene"
    signs = (signs.intruder_entered,)
    can_be_subtle = False
    place: Vector

    def disturb(self) -> None:
        if self.active:
            outward = heading(np.arctan2(self.place[1], self.place[0]))
            self.scene.move_intruder(self.place + 0.12 * outward * (1 - self.ramp(0.4)))


class Obstacle(_Intrusion):
    mode = "obstacle"

    def draw(self) -> None:
        first = self.rehearsal.states[0]
        self.start = self.while_held(0.0, 0.2)
        self.place = (first.cube.position + first.goal) / 2
        self.place[2] = INTRUDER_HALF + self.rng.uniform(0.02, 0.05)


class GoalCovered(_Intrusion):
    mode = "goal_covered"

    def draw(self) -> None:
        self.start = self.while_held(0.0, 0.35)
        self.place = self.rehearsal.states[0].goal + np.array([0, 0, INTRUDER_HALF - CUBE_HALF])


class LightsOut(Blinding):
    mode = "lights_out"
    category = "scene"

    def draw(self) -> None:
        super().draw()
        self.share = self.size((0.05, 0.15), (0.25, 0.4))

    def disturb(self) -> None:
        self.scene.dim_light(self.share if self.active else 1.0)


FAULTS = (CubeMoved, GoalMoved, Obstacle, GoalCovered, LightsOut)
