"""The places where a fault can enter an episode."""

import math
from collections.abc import Callable
from typing import ClassVar, TypeAlias

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.sim.faults.signs import Sign
from fdjax.sim.perception import Percept
from fdjax.sim.rollout import Rollout
from fdjax.sim.scene import Scene
from fdjax.sim.state import Joints, Vector, ease, heading

Range: TypeAlias = tuple[float, float]
EARLIEST = 1.0
"""No onset is closer than this many seconds to either end of its episode."""


class Hooks:
    """The way from the scene to the controller and back, with nothing wrong. Times are the scene's."""

    def disturb(self) -> None:
        """Change the scene, before a step."""

    def source_frame(self, frame: int) -> int:
        """The frame whose picture the wrist camera delivers at `frame`."""
        return frame

    def degrade(self, image: Image, time: float) -> Image:
        """What the wrist camera makes of a picture."""
        return image

    def perceive(self, percepts: list[Percept]) -> Percept:
        """What the controller believes, given all that it should have seen so far."""
        return percepts[-1]

    def request(self, ask: Callable[[], Joints], earlier: list[Joints]) -> Joints:
        """The recorded action. `ask` advances the controller by a step."""
        return ask()

    def actuate(self, requests: list[Joints]) -> Joints:
        """What the servos get, given all requests so far."""
        return requests[-1]


class Fault(Hooks):
    """One draw of a failure mode, timed by a successful rehearsal of the same episode."""

    mode: ClassVar[str]
    category: ClassVar[str]
    signs: ClassVar[tuple[Sign, ...]]
    """The onset is the first frame, from `start` on, that shows any of these."""
    can_be_subtle: ClassVar[bool] = True

    def __init__(self, scene: Scene, rehearsal: Rollout, rng: np.random.Generator, subtle: bool) -> None:
        self.scene, self.rehearsal, self.rng, self.subtle = scene, rehearsal, rng, subtle
        held = rehearsal.held_times()
        self.grasp_time, self.release_time = held[0], held[-1]
        self.start, self.seconds = 0.0, math.inf
        self.draw()

    def draw(self) -> None:
        """Choose `start`, `seconds` and the fault's size."""

    @property
    def start_frame(self) -> int:
        return math.ceil(self.start * self.scene.fps)

    @property
    def active(self) -> bool:
        return self.active_at(self.scene.state.time)

    def active_at(self, time: float) -> bool:
        return self.start <= time < self.start + self.seconds

    def ramp(self, seconds: float) -> float:
        """From 0 at `start` to 1, `seconds` later."""
        return ease((self.scene.state.time - self.start) / seconds)

    def size(self, blatant: Range, subtle: Range) -> float:
        return self.rng.uniform(*(subtle if self.subtle else blatant))

    def brief(self, subtle: Range) -> float:
        """A duration: a blatant fault never ends."""
        return self.rng.uniform(*subtle) if self.subtle else math.inf

    def before_grasp(self, least: float, most: float) -> float:
        return max(self.grasp_time - self.rng.uniform(least, most), EARLIEST)

    def while_held(self, low: float, high: float) -> float:
        """A time between two fractions of the way from grasp to release."""
        return self.grasp_time + self.rng.uniform(low, high) * (self.release_time - self.grasp_time)

    def until_held(self, fraction: float) -> float:
        """Any time up to a fraction of the way from grasp to release."""
        return self.rng.uniform(EARLIEST, max(self.while_held(fraction, fraction), EARLIEST))

    def direction(self) -> Vector:
        return heading(self.rng.uniform(0, 2 * np.pi))

    def past_the_jaws(self) -> Vector:
        """One of the two level directions in which the cube is free of the open jaws."""
        tool = next(state.tool for state in self.rehearsal.states if state.held)
        return self.rng.choice((-1, 1)) * heading(np.arctan2(tool.rotation[1, 1], tool.rotation[0, 1]))
