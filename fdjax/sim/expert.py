"""The scripted demonstrator."""

from enum import IntEnum

import numpy as np

from fdjax.sim.arm import Kinematics
from fdjax.sim.controller import Observation
from fdjax.sim.state import JAW_OPEN, JAW_SHUT, Joints, Vector, ease, heading

_UP = np.array([0.0, 0.0, 1.0])
_FIXED_JAW_CLEARANCE = 0.009
_REACTION_SECONDS = 0.12


class _Phase(IntEnum):
    REACH = 0
    DESCEND = 1
    CLOSE = 2
    LIFT = 3
    CARRY = 4
    LOWER = 5
    OPEN = 6
    RETREAT = 7


_SHARES = np.array([1.3, 0.8, 0.55, 0.6, 1.3, 0.7, 0.5, 0.9])
_BLENDED = [_Phase.REACH, _Phase.LIFT, _Phase.CARRY]
"""These run on into the next phase, which rounds the path's corners."""


class Expert:
    """Picks and places in about `seconds`, with timing, heights and curves drawn from `rng`.

    It follows its percept of the cube, and later of the goal, until it is halfway down to it. It never
    checks its grasp or tries again.
    """

    def __init__(self, arm: Kinematics, fps: int, seconds: float, rng: np.random.Generator) -> None:
        self.pace = 1.0
        """How fast the script runs. It may be changed between steps."""
        self._arm, self._period = arm, 1 / fps
        spans = _SHARES * rng.uniform(0.8, 1.25, len(_SHARES))
        self._spans = spans * seconds / spans.sum()
        self._starts = np.cumsum(self._spans) - self._spans
        self._spans[_BLENDED] += 0.25 * np.roll(self._spans, -1)[_BLENDED]
        self._hover, self._lift = rng.uniform(0.05, 0.07), rng.uniform(0.055, 0.08)
        self._bows = rng.normal(0, (0.012, 0.012, 0.004), (2, 3))
        self._retreat = np.append(rng.uniform(-0.03, 0.01, 2), rng.uniform(0.06, 0.085))
        self._open = JAW_OPEN + rng.uniform(-1, 3)
        self._place_yaw = rng.uniform(0.1, 0.6)
        self._aim_error = np.append(rng.normal(0, 0.002, 2), 0.002)
        self._clock = 0.0
        self._last: Joints | None = None

    def act(self, observation: Observation) -> Joints:
        if self._last is None:
            self._last = observation.joints
            self._home, self._home_yaw = self._arm.tool(self._last), self._arm.yaw(self._last)
            self._cube, self._goal = observation.percept.cube, observation.percept.goal
            bearing = np.arctan2(self._cube[1], self._cube[0])
            self._grasp_yaw = (
                bearing + (observation.percept.cube_yaw - bearing + np.pi / 4) % (np.pi / 2) - np.pi / 4
            )
        self._clock += self.pace * self._period
        done = [ease(fraction) for fraction in (self._clock - self._starts) / self._spans]
        trust = 1 - np.exp(-self._period / _REACTION_SECONDS)
        if done[_Phase.DESCEND] < 0.5:
            self._cube = self._cube + trust * (observation.percept.cube - self._cube)
        if done[_Phase.LOWER] < 0.5:
            self._goal = self._goal + trust * (observation.percept.goal - self._goal)
        yaw = self._home_yaw + done[_Phase.REACH] * (self._grasp_yaw - self._home_yaw)
        yaw += done[_Phase.CARRY] * (self._place_yaw - self._grasp_yaw)
        opened = done[_Phase.REACH] - done[_Phase.CLOSE] + 0.8 * done[_Phase.OPEN]
        jaw = JAW_SHUT + opened * (self._open - JAW_SHUT)
        self._last = self._arm.reach(self._position(done), yaw, jaw, near=self._last)
        return self._last

    def _position(self, done: list[float]) -> Vector:
        # Only one jaw moves, so the other comes down beside the cube and then closes the gap.
        beside = _FIXED_JAW_CLEARANCE * heading(self._grasp_yaw + np.pi / 2)
        away = 0.5 * _FIXED_JAW_CLEARANCE * heading(self._place_yaw + np.pi / 2)
        cube, goal = self._cube, self._goal + self._aim_error
        waypoints = [
            self._home,
            cube + beside + self._hover * _UP,
            cube + beside,
            cube,
            cube + self._lift * _UP,
            goal + self._hover * _UP,
            goal,
            goal + away,
            goal + away + self._retreat,
        ]
        position = self._home + np.array(done) @ np.diff(waypoints, axis=0)
        bowed = np.array([done[_Phase.REACH], done[_Phase.CARRY]])
        return position + (4 * bowed * (1 - bowed)) @ self._bows
