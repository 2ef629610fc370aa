"""Two ways of following a plan: the demonstrator's, and that of the policy under test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from plans import Plan, Stage
from world import FPS, Point

_FREE_STAGES = (Stage.APPROACH, Stage.LIFT, Stage.RETREAT)


@dataclass(frozen=True)
class Style:
    """Distances are standard deviations in metres, and pairs are ranges."""

    pace: tuple[float, float]
    perception_error: float
    tremor: float
    chunk_frames: tuple[int, int] = (1, 1)
    chunk_pace: tuple[float, float] = (1, 1)
    chunk_error: float = 0
    pause_chance: float = 0


DEMONSTRATOR = Style(pace=(0.88, 1.12), perception_error=0.002, tremor=0.0008)
TESTED = Style(
    pace=(0.97, 1.15),
    perception_error=0.004,
    tremor=0.0012,
    chunk_frames=(4, 8),
    chunk_pace=(0.7, 1.3),
    chunk_error=0.003,
    pause_chance=0.3,
)


def perceive(position: Point, style: Style, rng: np.random.Generator) -> Point:
    return position + rng.normal(0, style.perception_error, 3) * [1, 1, 0.3]


def vary(plan: Plan, rng: np.random.Generator) -> Plan:
    """Change each stage's duration, and the waypoints that need no precision."""
    return [
        replace(
            waypoint,
            position=waypoint.position + rng.uniform(-0.012, 0.012, 3) * (waypoint.stage in _FREE_STAGES),
            seconds=waypoint.seconds * rng.uniform(0.88, 1.12),
        )
        for waypoint in plan
    ]


def ticks(style: Style, rng: np.random.Generator) -> Iterator[tuple[float, Point]]:
    """For each frame, the seconds of the plan that it covers and the error of its aim."""
    pace = rng.uniform(*style.pace)
    while True:
        speed, error = pace * rng.uniform(*style.chunk_pace), rng.normal(0, style.chunk_error, 3)
        for _ in range(rng.integers(*style.chunk_frames, endpoint=True)):
            aim = error + rng.normal(0, style.tremor, 3)
            yield speed / FPS, aim
        if rng.random() < style.pause_chance:
            yield 0, aim


def follow(plan: Plan, start: Point, clock: float) -> tuple[Point, float]:
    """The hand's position and the grip, `clock` seconds into the plan."""
    for waypoint in plan:
        if clock < waypoint.seconds:
            share = (1 - np.cos(np.pi * clock / waypoint.seconds)) / 2
            return start + share * (waypoint.position - start), waypoint.grip
        start, clock = waypoint.position, clock - waypoint.seconds
    return start, plan[-1].grip


def moment(plan: Plan, stage: Stage, share: float) -> float:
    """The plan's clock when `share` of `stage` is done."""
    before = sum(waypoint.seconds for waypoint in plan if waypoint.stage < stage)
    return before + share * sum(waypoint.seconds for waypoint in plan if waypoint.stage == stage)
