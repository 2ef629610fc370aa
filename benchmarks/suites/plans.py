"""The scripted expert: each task's waypoints, from the positions of its object and its goal."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from world import Point

OPEN, CLOSED = -1.0, 0.7


class Stage(IntEnum):
    APPROACH = auto()
    REACH = auto()
    GRASP = auto()
    LIFT = auto()
    CARRY = auto()
    PLACE = auto()
    RELEASE = auto()
    RETREAT = auto()


@dataclass(frozen=True)
class Waypoint:
    stage: Stage
    position: Point
    grip: float
    seconds: float


Plan = list[Waypoint]


def bin_picking(cube: Point, goal: Point) -> Plan:
    # Nearer to a wall, an open finger would land on the rim.
    hold = np.array([cube[0], np.clip(cube[1], goal[1] - 0.022, goal[1] + 0.022), 0.07])
    return _pick_and_place(hold, _shift(goal, z=0.075), height=0.11)


def assembly(handle: Point, peg: Point) -> Plan:
    return _pick_and_place(_shift(handle, x=-0.02, z=0.04), _shift(peg, x=0.115, z=-0.02), height=0.13)


def arrange(cube: Point, pad: Point) -> Plan:
    return _pick_and_place(cube, _shift(pad, z=0.004), height=0.11)


def push(puck: Point, goal: Point) -> Plan:
    hold, end = _shift(puck, z=0.035), _shift(goal, z=0.035)
    return [*_pick(hold, slowness=1.15), Waypoint(Stage.CARRY, end, CLOSED, 1.7), *_leave(end)]


def peg_insertion(peg: Point, hole: Point) -> Plan:
    hold = _shift(peg, z=0.02)
    return [
        *_pick(hold),
        Waypoint(Stage.LIFT, _shift(hold, z=0.1), CLOSED, 0.7),
        Waypoint(Stage.CARRY, _shift(hole, x=0.25, z=0.03), CLOSED, 1.1),
        Waypoint(Stage.PLACE, _shift(hole, x=0.11, z=0.03), CLOSED, 1.2),
    ]


def drawer(handle: Point, goal: Point) -> Plan:
    """The hand keeps its hold at the end: an opening finger would push the drawer back."""
    return [
        *_pick(_shift(handle, y=-0.012, z=0.015), slowness=1.35),
        Waypoint(Stage.CARRY, _shift(goal, y=-0.02, z=0.015), CLOSED, 2.1),
    ]


def lift(cube: Point, goal: Point) -> Plan:
    return [*_pick(cube, slowness=1.45), Waypoint(Stage.CARRY, goal, CLOSED, 1.9)]


def _pick(hold: Point, slowness: float = 1.0) -> Plan:
    return [
        Waypoint(Stage.APPROACH, _shift(hold, z=0.1), OPEN, 1.2 * slowness),
        Waypoint(Stage.REACH, hold, OPEN, 0.7 * slowness),
        Waypoint(Stage.GRASP, hold, OPEN, 0.1),
        Waypoint(Stage.GRASP, hold, CLOSED, 0.4 * slowness),
    ]


def _pick_and_place(hold: Point, end: Point, height: float) -> Plan:
    return [
        *_pick(hold),
        Waypoint(Stage.LIFT, _shift(hold, z=height), CLOSED, 0.6),
        Waypoint(Stage.CARRY, _shift(end, z=height), CLOSED, 1.1),
        Waypoint(Stage.PLACE, end, CLOSED, 0.7),
        *_leave(end),
    ]


def _leave(end: Point) -> Plan:
    return [Waypoint(Stage.RELEASE, end, OPEN, 0.3), Waypoint(Stage.RETREAT, _shift(end, z=0.08), OPEN, 0.5)]


def _shift(point: Point, x: float = 0, y: float = 0, z: float = 0) -> Point:
    return point + np.array([x, y, z])
