"""The physical signs by which a fault's onset is dated. Each says whether it shows at one frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from fdjax.data.formats.video import Image
from fdjax.sim.state import JAW, JAW_ON_CUBE, State, distance


@dataclass(frozen=True)
class Course:
    states: list[State]


@dataclass(frozen=True)
class Signs(Course):
    rehearsal: list[State]
    """The same episode without the fault."""
    commanded: list[State]
    """A healthy arm given the same requests, with nothing in its way."""
    pictures: Callable[[int], tuple[Image, Image]]
    """A frame of the wrist camera, and what a healthy camera in the usual light would have shown."""


Sign: TypeAlias = Callable[[Signs, int], bool]


def jaws_closed_on_nothing(seen: Course, frame: int) -> bool:
    openings = [state.joints[JAW] for state in seen.states[: frame + 1]]
    return bool(max(openings) > JAW_ON_CUBE and openings[-1] < JAW_ON_CUBE - 2)


def jaws_off_rehearsal(seen: Signs, frame: int) -> bool:
    return bool(abs(seen.states[frame].joints[JAW] - seen.rehearsal[frame].joints[JAW]) > 2)


def cube_left_jaws(seen: Course, frame: int) -> bool:
    return not seen.states[frame].held and any(state.held for state in seen.states[:frame])


def cube_knocked(seen: Course, frame: int) -> bool:
    """Before any grasp, and by more than closing jaws push it."""
    moved = distance(seen.states[frame].cube.position, seen.states[0].cube.position)
    return moved > 0.012 and not any(state.held for state in seen.states[: frame + 1])


def cube_off_rehearsal(seen: Signs, frame: int) -> bool:
    return distance(seen.states[frame].cube.position, seen.rehearsal[frame].cube.position) > 0.005


def cube_lowered_off_goal(seen: Signs, frame: int) -> bool:
    """Down to within 10 mm of its placed height, well away from where the rehearsal put it."""
    if not frame:
        return False
    before, now = (state.cube.position for state in seen.states[frame - 1 : frame + 1])
    placed = seen.rehearsal[-1].cube.position
    return bool(before[2] >= placed[2] + 0.01 > now[2]) and distance(now, placed) > 0.02


def decoy_between_jaws(seen: Course, frame: int) -> bool:
    return distance(seen.states[frame].decoy.position, seen.states[frame].tool.position) < 0.02


def goal_moved(seen: Signs, frame: int) -> bool:
    return distance(seen.states[frame].goal, seen.states[0].goal) > 0.005


def intruder_entered(seen: Signs, frame: int) -> bool:
    return distance(seen.states[frame].intruder, seen.states[0].intruder) > 0


def arm_off_command(seen: Signs, frame: int) -> bool:
    return distance(seen.states[frame].tool.position, seen.commanded[frame].tool.position) > 0.005


def arm_off_rehearsal(seen: Signs, frame: int) -> bool:
    return distance(seen.states[frame].tool.position, seen.rehearsal[frame].tool.position) > 0.005


def picture_changed(seen: Signs, frame: int) -> bool:
    shown, healthy = seen.pictures(frame)
    return bool(np.abs(shown.astype(np.int16) - healthy).mean() > 2)


BAD_GRASP: tuple[Sign, ...] = (jaws_closed_on_nothing, cube_knocked, arm_off_command)
