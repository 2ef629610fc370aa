"""What simulator state says of an episode that no fault was staged in: its stages, and how it went wrong."""

from enum import IntEnum

import numpy as np

from fdjax.data.labels import Label
from fdjax.sim.faults.signs import Course, cube_knocked, decoy_between_jaws, jaws_closed_on_nothing
from fdjax.sim.protocol import Outcome
from fdjax.sim.state import CUBE_HALF, State, distance

_ABOVE_GOAL = np.array([0.0, 0.0, 0.07])


class Phase(IntEnum):
    REACH = 0
    CARRY = 1
    RETREAT = 2


def judge(states: list[State], success: bool) -> Outcome:
    stages = _stages(states)
    distances = [_distance_to_subgoal(state, stage) for state, stage in zip(states, stages, strict=True)]
    return Outcome(
        Label(True) if success else _failure(states, stages),
        {"stage": np.array(stages, np.int64), "distance": np.array(distances, np.float32)},
    )


def _stages(states: list[State]) -> list[Phase]:
    """A grip that loses a fingertip still counts, for as long as the cube stays between the jaws."""
    stages, gripped = [], False
    for state in states:
        between = distance(state.tool.position, state.cube.position) < CUBE_HALF
        gripped = state.held or (gripped and state.touched and between)
        stages.append(Phase.CARRY if gripped else Phase.RETREAT if state.over_goal else Phase.REACH)
    return stages


def _distance_to_subgoal(state: State, stage: Phase) -> float:
    match stage:
        case Phase.REACH:
            return distance(state.tool.position, state.cube.position)
        case Phase.CARRY:
            return distance(state.cube.position, state.goal)
        case Phase.RETREAT:
            return distance(state.tool.position, state.goal + _ABOVE_GOAL)


def _failure(states: list[State], stages: list[Phase]) -> Label:
    """Named and dated by the first mishap. Without one, the episode merely ran out of time."""
    course = Course(states)
    for frame in range(1, len(states)):
        fell_back = stages[frame - 1] if stages[frame] == Phase.REACH else None
        carried = states[frame - 1].cube.position
        mishaps = (
            ("spatial", "wrong_object", decoy_between_jaws(course, frame)),
            ("grasp", "cube_knocked", cube_knocked(course, frame)),
            ("grasp", "dropped", fell_back == Phase.CARRY and distance(carried, states[0].goal) > 0.06),
            ("spatial", "misplace", fell_back in (Phase.CARRY, Phase.RETREAT)),
            ("grasp", "missed_grasp", jaws_closed_on_nothing(course, frame) and stages[frame] == Phase.REACH),
        )
        for category, mode, happened in mishaps:
            if happened:
                return Label(False, frame, category, mode)
    return Label(False, None, "timeout", "unfinished")
