"""Faults injected into successful episodes, to test a detector where no failure was recorded."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, assert_never

import numpy as np
from jaxtyping import Int

from fdjax.data.episodes import Episode
from fdjax.runs.encoder import CameraFrames, Encoder, Latents
from fdjax.runtime.score.trajectory import Trajectory

Fault = Literal["frozen_camera", "blackout", "occlusion", "spliced_scene", "wrong_actions"]

_SECONDS = 3.0
_COVERED_SIDE = 0.5


@dataclass(frozen=True)
class Host:
    """An episode to inject into.

    The fault starts in its middle and lasts 3 s, where the trajectory ends.
    """

    episode: Episode
    rows: list[int]
    trajectory: Trajectory

    @property
    def onset(self) -> int:
        return len(self.rows) // 2

    @property
    def stop(self) -> int:
        return min(self.onset + round(_SECONDS * self.episode.dataset.settings.rate), len(self.rows))


def inject(
    fault: Fault, host: Host, donor: Trajectory, encoder: Encoder, random: np.random.Generator
) -> Trajectory:
    """Camera faults strike the first camera.

    A splice and wrong actions come from `donor`, another episode.
    """
    onset, stop, trajectory = host.onset, host.stop, host.trajectory.between(0, host.stop)
    borrowed = _stretch(donor, stop - onset, random)
    match fault:
        case "frozen_camera":
            return _with_frames(
                trajectory, trajectory.latents[0][onset - 1 : onset].repeat(stop - onset, axis=0)
            )
        case "blackout":
            black = np.zeros_like(next(_frames(host, encoder)))
            return _with_frames(trajectory, encoder.encode([black]).repeat(stop - onset, axis=0))
        case "occlusion":
            corner = random.uniform(0, 1 - _COVERED_SIDE, 2)
            return _with_frames(
                trajectory, encoder.encode(_covered(frame, corner) for frame in _frames(host, encoder))
            )
        case "spliced_scene":
            return _with_frames(trajectory, donor.latents[0][borrowed])
        case "wrong_actions":
            # The donor's commands, moved to start from this arm's pose. What the arm did stays as recorded.
            shift = trajectory.origins[onset - 1] - donor.origins[borrowed[0]]
            commands = np.concatenate([trajectory.commands[: onset - 1], donor.commands[borrowed] + shift])
            return trajectory._replace(commands=commands)
    assert_never(fault)


def _stretch(donor: Trajectory, length: int, random: np.random.Generator) -> Int[np.ndarray, "length"]:
    available = len(donor.commands)
    return (random.integers(max(available - length, 0) + 1) + np.arange(length)) % available


def _frames(host: Host, encoder: Encoder) -> Iterator[np.ndarray]:
    return encoder.frames(
        CameraFrames.of(host.episode, encoder.run.views[0], host.rows), host.onset, host.stop
    )


def _covered(frame: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """A quarter of the view, in the frame's own mean colour."""
    rows, columns = (
        slice(int(start * side), int(start * side) + max(round(_COVERED_SIDE * side), 1))
        for start, side in zip(corner, frame.shape[:2], strict=True)
    )
    covered = frame.copy()
    covered[rows, columns] = frame.mean(axis=(0, 1))
    return covered


def _with_frames(trajectory: Trajectory, ending: Latents) -> Trajectory:
    first = np.concatenate([trajectory.latents[0][: -len(ending)], ending])
    return trajectory._replace(latents=(first, *trajectory.latents[1:]))
