"""Faults injected into successful episodes, to test a detector where no failure was recorded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, assert_never

import numpy as np
from jaxtyping import Float, Int

from fdjax.data.episodes import Episode
from fdjax.data.windows.augment import blotted, retimed, shifted
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.encoder import Encoder, Latents
from fdjax.runtime.score.robot import RobotSpec, grippers
from fdjax.runtime.score.trace import recent
from fdjax.runtime.score.trajectory import Trajectory

Fault = Literal[
    "frozen_camera",
    "blackout",
    "occlusion",
    "spliced_scene",
    "wrong_actions",
    "standstill",
    "hovering",
    "empty_jaws",
    "smudge",
    "bumped_camera",
]

# Part of the cache's key of altered frames. Raise it with any change to how they are altered.
_REVISION = 1

_SECONDS = 3.0
_STUCK_SECONDS = 10.0
_HOVER_TICKS = 4
_COVERED_SIDE = 0.5
_SMUDGE_RADIUS = 0.3
_BUMP_SHARE = 0.15
_HELD_GAP = 0.1
_HELD_WOBBLE = 0.03


class Injected(NamedTuple):
    trajectory: Trajectory
    """It ends with the fault."""
    onset: int


@dataclass(frozen=True)
class Host:
    """An episode to inject into. Camera faults strike its first camera."""

    episode: Episode
    rows: list[int]
    trajectory: Trajectory
    encoder: Encoder

    def inject(self, fault: Fault, donor: Trajectory, random: np.random.Generator) -> Injected | None:
        """None if the fault cannot befall it. A splice and wrong actions come from another episode."""
        if fault == "empty_jaws":
            return _empty_jaws(self.trajectory, self._robot, self._ticks(_SECONDS))
        if fault in ("smudge", "bumped_camera") and self.encoder.run.record.trunk is None:
            return None
        onset, lasting, own = self._onset, self._stop - self._onset, self.trajectory
        borrowed = _stretch(donor, lasting, random)
        match fault:
            case "frozen_camera":
                faulty = self._seeing(own.latents[0][onset - 1 : onset].repeat(lasting, axis=0))
            case "blackout":
                black = self._altered(np.zeros_like, (), 1)
                faulty = self._seeing(black.repeat(lasting, axis=0))
            case "occlusion":
                faulty = self._filtered(_covered, random.uniform(0, 1 - _COVERED_SIDE, 2))
            case "smudge":
                faulty = self._filtered(_smudged, random.uniform(_SMUDGE_RADIUS, 1 - _SMUDGE_RADIUS, 2))
            case "bumped_camera":
                angle = random.uniform(0, 2 * np.pi)
                faulty = self._filtered(shifted, _BUMP_SHARE * np.array([np.sin(angle), np.cos(angle)]))
            case "spliced_scene":
                faulty = self._seeing(donor.latents[0][borrowed])
            case "wrong_actions":
                # The donor's commands, moved to start from this arm's pose. The arm moves as recorded.
                shift = own.origins[onset - 1] - donor.origins[borrowed[0]]
                commands = np.concatenate([own.commands[: onset - 1], donor.commands[borrowed] + shift])
                faulty = own.between(0, self._stop)._replace(commands=commands)
            case "standstill":
                ticks = np.minimum(np.arange(onset + self._ticks(_STUCK_SECONDS)), onset - 1)
                faulty = retimed(own, ticks, self._robot)
            case "hovering":
                faulty = _hovering(own, onset, self._ticks(_STUCK_SECONDS), self._robot)
            case _:
                assert_never(fault)
        return Injected(faulty, onset)

    @property
    def _onset(self) -> int:
        return max(len(self.rows) // 2, 2)

    @property
    def _stop(self) -> int:
        return min(self._onset + self._ticks(_SECONDS), len(self.rows))

    @property
    def _robot(self) -> RobotSpec:
        return self.encoder.run.record.robot

    @cached_property
    def _frames(self) -> list[np.ndarray]:
        return list(self.encoder.decoder.frames(self._camera, self._onset, self._stop))

    @cached_property
    def _camera(self) -> CameraFrames:
        return CameraFrames.of(self.episode, self.encoder.run.views[0], self.rows)

    def _ticks(self, seconds: float) -> int:
        return max(round(seconds * self.episode.dataset.settings.rate), 1)

    def _filtered(self, change: Callable[..., np.ndarray], place: Float[np.ndarray, "2"]) -> Trajectory:
        return self._seeing(self._altered(change, (place,), self._stop - self._onset))

    def _altered(
        self, change: Callable[..., np.ndarray], given: tuple[np.ndarray, ...], count: int
    ) -> Latents:
        numbers = [each.tolist() for each in given]
        recipe = _REVISION, self._camera.key, self._onset, count, change.__name__, numbers
        return self.encoder.altered(recipe, (change(*given, self._frames[at]) for at in range(count)))

    def _seeing(self, ending: Latents) -> Trajectory:
        whole = self.trajectory.between(0, self._stop)
        first = np.concatenate([whole.latents[0][: self._onset], ending])
        return whole._replace(latents=(first, *whole.latents[1:]))


def _stretch(donor: Trajectory, length: int, random: np.random.Generator) -> Int[np.ndarray, "length"]:
    available = len(donor.commands)
    return (random.integers(max(available - length, 0) + 1) + np.arange(length)) % available


def _covered(corner: Float[np.ndarray, "2"], frame: np.ndarray) -> np.ndarray:
    """A quarter of the view, in the frame's own mean colour."""
    rows, columns = (
        slice(int(start * side), int(start * side) + max(round(_COVERED_SIDE * side), 1))
        for start, side in zip(corner, frame.shape[:2], strict=True)
    )
    covered = frame.copy()
    covered[rows, columns] = frame.mean(axis=(0, 1))
    return covered


def _smudged(centre: Float[np.ndarray, "2"], frame: np.ndarray) -> np.ndarray:
    """A round patch, blurred and hazy, that fades out at its rim."""
    side = len(frame)
    distance = np.linalg.norm(np.moveaxis(np.indices((side, side)), 0, -1) / side - centre, axis=-1)
    return blotted(frame, np.clip(4 * (1 - distance / _SMUDGE_RADIUS) + 0.5, 0, 1), side / 25, 0.3, 160)


def _hovering(own: Trajectory, onset: int, lasting: int, robot: RobotSpec) -> Trajectory:
    """The last ticks before the onset, played backward and forward."""
    span = min(_HOVER_TICKS, onset - 1)
    swing = np.abs((np.arange(1, lasting + 1) + span) % (2 * span) - span)
    ticks = np.concatenate([np.arange(onset), onset - 1 - swing])
    earlier = np.minimum(ticks[:-1], ticks[1:])
    forward = own.commands[earlier]
    backward = (own.origins[earlier] + own.origins[earlier + 1])[:, None] - forward
    turned = (np.diff(ticks) < 0)[:, None, None] & ~np.array(robot.switches)
    latents = tuple(camera[ticks] for camera in own.latents)
    return Trajectory(latents, np.where(turned, backward, forward), own.origins[ticks], own.states[ticks])


def _empty_jaws(own: Trajectory, robot: RobotSpec, lasting: int) -> Injected | None:
    """Jaws that an object held apart close all the way. The picture stays as recorded."""
    for joint, closed in _closed_jaws(own, robot):
        opening = own.states[:, joint]
        travel = np.ptp(opening)
        held = (np.abs(opening - closed) > _HELD_GAP * travel) & (
            np.ptp(recent(opening, 3), axis=-1) < _HELD_WOBBLE * travel
        )
        held[:3] = False
        if held.any():
            onset, states = int(held.argmax()), own.states.copy()
            states[onset:, joint] = closed[onset:]
            faulty = own._replace(states=states, origins=robot.origins(states))
            return Injected(faulty.between(0, min(onset + lasting, len(states))), onset)
    return None


def _closed_jaws(own: Trajectory, robot: RobotSpec) -> Iterator[tuple[int, Float[np.ndarray, "tick"]]]:
    """Each measured gripper, and where it would stand with nothing between its jaws."""
    for joint in grippers(robot.state_names):
        opening = own.states[:, joint]
        if joint in robot.anchors:
            yield joint, np.append(opening[0], own.commands[:, -1, robot.anchors.index(joint)])
        else:
            yield joint, np.where(opening < opening.min() + 2 * _HELD_GAP * np.ptp(opening), 0, opening)
