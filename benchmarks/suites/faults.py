"""What goes wrong. The policy notices none of it."""

from collections.abc import Container
from dataclasses import replace
from typing import ClassVar

import numpy as np
from plans import Plan, Stage
from policies import moment
from world import FPS, Point, World


class Fault:
    """The base class changes nothing. An instance serves one episode."""

    category: ClassVar[str]
    mode: ClassVar[str]

    def __init__(self, plan: Plan, rng: np.random.Generator) -> None:
        self.plan, self._rng = plan, rng
        self._start, self._frames = np.inf, 0
        self._draw()

    def disturb(self, world: World, clock: float) -> Point | None:
        """Act before a frame. A result stops the plan's clock and is added to the aim."""
        if clock < self._start:
            return None
        self._frames += 1
        return self._act(world)

    def _draw(self) -> None:
        """Change the plan, or choose when to start acting."""

    def _act(self, world: World) -> Point | None:
        return None

    def _start_in(self, stage: Stage, low: float, high: float) -> None:
        self._start = moment(self.plan, stage, self._rng.uniform(low, high))

    def _sideways(self, low: float, high: float) -> Point:
        angle = self._rng.uniform(0, 2 * np.pi)
        return self._rng.uniform(low, high) * np.array([np.cos(angle), np.sin(angle), 0])

    def _shift(self, stages: Container[Stage], offset: Point) -> None:
        self.plan = [replace(w, position=w.position + offset) if w.stage in stages else w for w in self.plan]


_DELIVERY = (Stage.CARRY, Stage.PLACE, Stage.RELEASE, Stage.RETREAT)


class MissedGrasp(Fault):
    category, mode = "grasp", "missed_grasp"

    def _draw(self) -> None:
        self._shift((Stage.REACH, Stage.GRASP), self._sideways(0.025, 0.06))


class Slip(Fault):
    """The fingers and the object lose their friction for 0.8 s."""

    category, mode = "grasp", "slip"

    def _draw(self) -> None:
        self._start_in(Stage.CARRY, 0, 0.5)

    def _act(self, world: World) -> None:
        friction = world.model.geom_friction
        if self._frames == 1:
            self._usual = friction.copy()
            friction[world.geoms_of(world.model.body(world.hand).id) + world.geoms_of(world.item)] *= 0.002
        elif self._frames > 0.8 * FPS:
            friction[:] = self._usual


class LostContact(Fault):
    """The hand rides up and off what it pulls."""

    category, mode = "grasp", "lost_contact"

    def _draw(self) -> None:
        self._shift(_DELIVERY, np.array([0, 0, self._rng.uniform(0.06, 0.11)]))


class ObjectDisplaced(Fault):
    """Something knocks the object as the hand comes down."""

    category, mode = "scene", "object_displaced"

    def _draw(self) -> None:
        self._start_in(Stage.REACH, 0, 0.4)

    def _act(self, world: World) -> None:
        if self._frames == 1:
            first = world.model.body_dofadr[world.item]
            world.data.qvel[first : first + 3] = self._sideways(0.7, 1.2)


class WrongPlace(Fault):
    category, mode = "spatial", "wrong_place"

    def _draw(self) -> None:
        self._shift(_DELIVERY, self._sideways(0.04, 0.14))


class StoppedShort(Fault):
    """The hand covers only part of the way from the object to the goal, and finishes there."""

    category, mode = "spatial", "stopped_short"

    def _draw(self) -> None:
        hold = next(w.position for w in self.plan if w.stage == Stage.REACH)
        end = [w.position for w in self.plan if w.stage <= Stage.PLACE][-1]
        self._shift(_DELIVERY, (hold - end) * self._rng.uniform(0.35, 0.75))


class Stall(Fault):
    """The plan stops for good, while the hand keeps its usual tremor."""

    category, mode = "progress", "stall"

    def _draw(self) -> None:
        self._start = self._rng.uniform(
            moment(self.plan, Stage.REACH, 0), moment(self.plan, Stage.CARRY, 0.7)
        )

    def _act(self, world: World) -> Point:
        return np.zeros(3)


class Dither(Fault):
    """The hand hovers to and fro, over the object or on its way to the goal."""

    category, mode = "progress", "dither"

    def _draw(self) -> None:
        self._start_in(Stage.REACH if self._rng.random() < 0.5 else Stage.CARRY, 0.1, 0.6)
        self._reach, self._hertz = self._rng.uniform(-0.02, 0.02, 3), self._rng.uniform(0.5, 1.3, 3)

    def _act(self, world: World) -> Point:
        return self._reach * np.sin(2 * np.pi * self._hertz * self._frames / FPS)
