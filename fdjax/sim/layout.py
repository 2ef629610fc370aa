"""Where things lie on the table when an episode starts."""

from dataclasses import dataclass

import numpy as np

from fdjax.sim.state import Vector, distance, heading

_CLEARANCE = 0.08
_CLUTTER_GAP = 0.055


@dataclass(frozen=True)
class Spot:
    position: Vector
    yaw: float


@dataclass(frozen=True)
class Layout:
    tool: Vector
    cube: Spot
    decoy: Spot
    goal: Spot
    clutter: tuple[Spot, ...]


def draw_layout(rng: np.random.Generator, clutter: int) -> Layout:
    """The cube is to the arm's right and the goal to its left. The rest keeps clear of both."""

    def spot(radii: tuple[float, float], bearings: tuple[float, float], twist: float) -> Spot:
        bearing = rng.uniform(*bearings)
        return Spot(rng.uniform(*radii) * heading(bearing), bearing + rng.uniform(-twist, twist))

    tool = spot((0.19, 0.22), (-0.05, 0.2), 0).position + np.array([0, 0, rng.uniform(0.1, 0.125)])
    cube, goal = spot((0.19, 0.25), (-0.55, -0.2), 0.45), spot((0.19, 0.25), (0.3, 0.6), 0.2)
    others: list[Spot] = []
    while len(others) <= clutter:
        new = spot((0.12, 0.35), (-1.1, 1.1), np.pi) if others else spot((0.17, 0.27), (-0.95, 0.1), 0.45)
        clear = all(distance(new.position, old.position) > _CLEARANCE for old in (cube, goal))
        if clear and all(distance(new.position, old.position) > _CLUTTER_GAP for old in others):
            others.append(new)
    return Layout(tool, cube, others[0], goal, tuple(others[1:]))
