"""A stand-in for vision: where the cube and the goal seem to be."""

from dataclasses import dataclass

import numpy as np

from fdjax.sim.state import State, Vector, distance, heading


@dataclass(frozen=True)
class Percept:
    cube: Vector
    cube_yaw: float
    goal: Vector


class Perception:
    """Each position is off by 15-30% of its level distance from the gripper, in a direction of its own.

    The error vanishes as the gripper closes in, but only while new pictures keep coming.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._cube_bias, self._goal_bias = (
            rng.uniform(0.15, 0.3) * heading(a) for a in rng.uniform(0, 2 * np.pi, 2)
        )

    def see(self, state: State) -> Percept:
        def seen(point: Vector, bias: Vector) -> Vector:
            return point + bias * distance(point, np.append(state.tool.position[:2], point[2]))

        return Percept(
            seen(state.cube.position, self._cube_bias), state.cube.yaw, seen(state.goal, self._goal_bias)
        )
