"""How far a task has come: whether it has begun, whether it is done, and the time that it has lost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .pose import PoseEvidence
from .robot import RobotSpec
from .trace import Trace, recent, root_mean_square
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

MOVE_TICKS = 3

_RADIUS = 0.75
_CREDIT_TICKS = 10.0
_MARKERS_TO_BEGIN = 3
_SLOW_RATE = 0.1
_LEAST_SHARE = 0.5
_MOST_SHARE = 3.0
_SURE_ENDING = 0.3
_LATE = (0.65, 0.8)


class Standing(NamedTuple):
    lost: Float[np.ndarray, "step"]
    """In ticks."""
    done: Float[np.ndarray, "step"]
    """From 0 to 1."""
    idle: Float[np.ndarray, "step"]
    """From 0 to 1: the arm rests, before the task or after it."""


@dataclass
class Markers:
    """One episode's. Each is a pose with its phase, and is dropped where no earlier one is near."""

    resumed: bool
    """Whether some of the task came before the first."""
    places: Float[np.ndarray, "marker coordinate"] = field(default_factory=lambda: np.zeros((0, 0)))
    lost: float = 0.0

    def drop(self, place: Float[np.ndarray, "coordinate"], radius: float) -> bool:
        if len(self.places) and np.square(self.places - place).sum(axis=1).min() <= radius**2:
            return False
        self.places = np.vstack([self.places.reshape(-1, len(place)), place])
        return True


@dataclass(frozen=True)
class Course:
    """Every tick of an unfinished task is lost, and each new marker wins some back.

    An episode has only so many markers, so the lost time of a task that is never done has no limit.
    """

    move: float
    """The usual one of the demonstrations."""
    least: float
    """No task is done with fewer markers. The view at home may look the same before it as after."""
    most: float

    @classmethod
    def fit(
        cls, trajectories: Sequence[Trajectory], poses: Sequence[PoseEvidence], robot: RobotSpec
    ) -> Course:
        move, counts = usual_move(trajectories, robot), []
        for trajectory, pose in zip(trajectories, poses, strict=True):
            markers = Markers(resumed=False)
            counts.append(sum(markers.drop(at, _RADIUS * move) for at in _places(trajectory, pose, robot)))
        return cls(move, _LEAST_SHARE * float(np.quantile(counts, 0.1)), _MOST_SHARE * max(counts))

    def follow(self, markers: Markers, trace: Trace, pose: PoseEvidence) -> Standing:
        """Over the last `trace.steps` ticks, which `markers` has not yet seen."""
        places = _places(trace.trajectory, pose, trace.robot)[-trace.steps :]
        ending = np.clip(_steadied(pose.ending)[-trace.steps :] / _SURE_ENDING, 0, 1)
        # A policy may achieve the task, and stop short of the pose in which the demonstrations ended.
        rates = np.interp(_steadied(pose.phase)[-trace.steps :], _LATE, (1, _SLOW_RATE))
        lost, done, waiting = np.zeros((3, trace.steps))
        for step, place in enumerate(places):
            if trace.endless:
                # Less than a cycle is remembered, so the next one is new ground and a hover is not.
                markers.places = markers.places[-max(int(self.least), _MARKERS_TO_BEGIN) :]
            if len(markers.places) < self.most and markers.drop(place, _RADIUS * self.move):
                markers.lost = max(markers.lost - _CREDIT_TICKS, 0)
            count = np.inf if markers.resumed else len(markers.places)
            done[step], waiting[step] = ending[step] * (count >= self.least), count < _MARKERS_TO_BEGIN
            markers.lost += _SLOW_RATE if waiting[step] else rates[step] * (1 - done[step])
            lost[step] = markers.lost
        resting = 1 - _moving(trace.trajectory, trace.robot, self.move)[-trace.steps :]
        return Standing(lost, done, resting * np.maximum(done, waiting))


def usual_move(trajectories: Sequence[Trajectory], robot: RobotSpec) -> float:
    """Half of all the way is covered in larger moves, so pauses do not count."""
    moves = np.sort(np.concatenate([_moves(trajectory, robot) for trajectory in trajectories]))
    return max(float(moves[np.searchsorted(moves.cumsum(), moves.sum() / 2)]), 1e-6)


def phases(trajectory: Trajectory, robot: RobotSpec, move: float) -> Float[np.ndarray, "tick"]:
    """Of a success: the share of its time in motion that has passed."""
    passed = np.cumsum(np.maximum(_moving(trajectory, robot, move) - 0.2, 1e-6))
    return passed / passed[-1]


def _moves(trajectory: Trajectory, robot: RobotSpec) -> Float[np.ndarray, "tick"]:
    poses = recent(trajectory.states / np.array(robot.state_scale), MOVE_TICKS + 1)
    return root_mean_square(poses[..., -1] - poses[..., 0])


def _moving(trajectory: Trajectory, robot: RobotSpec, move: float) -> Float[np.ndarray, "tick"]:
    return np.minimum(3 * _moves(trajectory, robot) / move, 1)


def _places(
    trajectory: Trajectory, pose: PoseEvidence, robot: RobotSpec
) -> Float[np.ndarray, "tick coordinate"]:
    """With the phase, so that the way back is new ground."""
    poses = trajectory.states[-len(pose.phase) :] / np.array(robot.state_scale)
    return np.column_stack([poses / poses.shape[1] ** 0.5, 2 * _steadied(pose.phase)])


def _steadied(values: Float[np.ndarray, "tick"]) -> Float[np.ndarray, "tick"]:
    return recent(values, MOVE_TICKS).mean(axis=-1)
