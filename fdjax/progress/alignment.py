"""RoboFAPE's labels: a frame of a failure takes the label of the matching frame of a success."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from fdjax.errors import UserError

TOLERANCE = 0.001
"""The published one, in metres."""

Values: TypeAlias = Float[np.ndarray, "frame"]


@dataclass(frozen=True, eq=False)
class Staged:
    """An episode with a stage for each frame, and the distance to that stage's subgoal."""

    episode_index: int
    task: str
    success: bool
    stages: Sequence[str]
    distances: Values

    def runs(self) -> Iterator[tuple[str, slice]]:
        """Its stretches of one stage."""
        start = 0
        for stage, frames in groupby(self.stages):
            stop = start + len(list(frames))
            yield stage, slice(start, stop)
            start = stop


def success_labels(length: int) -> Values:
    return np.arange(1, length + 1) / length


def align(episodes: Sequence[Staged], tolerance: float = TOLERANCE) -> list[Float[np.ndarray, "_frame"]]:
    """Each episode's progress. Matches whose errors differ by no more than `tolerance` are equally good."""
    if not 0 <= tolerance < np.inf:
        raise UserError(f"--tolerance is {tolerance}. Give a distance of 0 or more.")
    references = _References(episodes)
    labels = [success_labels(len(episode.stages)) for episode in episodes]
    for episode, progress in zip(episodes, labels, strict=True):
        for stage, run in () if episode.success else episode.runs():
            reference = references.nearest(episode, stage, episode.distances[run.start])
            progress[run] = reference.labels[list(reference.follow(episode.distances[run], tolerance))]
    return labels


def no_reference(stage: str, task: str, episode_index: int) -> UserError:
    return UserError(
        f"Stage {stage!r} of task {task!r}, which episode {episode_index} enters, has no successful "
        "reference. Add a success of that task that passes through it, or rename the stage."
    )


def monotone_segments(distances: Values) -> list[range]:
    """A plateau keeps the earlier direction, and a turning point belongs to both of its segments."""
    directions = np.sign(np.diff(distances))
    moves = np.flatnonzero(directions)
    turns = moves[1:][np.diff(directions[moves]) != 0].tolist()
    return [range(a, b + 1) for a, b in zip([0, *turns], [*turns, len(distances) - 1], strict=True)]


@dataclass(frozen=True, eq=False)
class _Reference:
    """All frames of one success in one stage."""

    distances: Values
    labels: Values

    def follow(self, distances: Values, tolerance: float) -> Iterator[int]:
        """The match of each frame of a run. argmin takes the earliest of equals."""
        places, starts, segments = self._segments
        values, previous = self.distances[places], None
        for distance in distances:
            errors = np.abs(distance - values)
            least = np.minimum.reduceat(errors, starts)
            nearest = np.flatnonzero(errors == least[segments])
            proposed = places[nearest[np.searchsorted(nearest, starts)]]
            kept = least <= least.min() + tolerance
            proposed, costs = proposed[kept], least[kept]
            # Only a reference that moves has several segments, so the step is not zero here.
            if previous is not None and len(proposed) > 1:
                costs = costs / self._step + np.abs(proposed - previous)
            previous = int(proposed[costs.argmin()])
            yield previous

    @cached_property
    def _step(self) -> float:
        return float(np.abs(np.diff(self.distances)).mean())

    @cached_property
    def _segments(
        self,
    ) -> tuple[Int[np.ndarray, "place"], Int[np.ndarray, "segment"], Int[np.ndarray, "place"]]:
        """The segments laid end to end: their frames, where each starts, and which one a place is in."""
        segments = monotone_segments(self.distances)
        lengths = np.array([len(segment) for segment in segments])
        return np.concatenate(segments), lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths)


class _References:
    def __init__(self, episodes: Sequence[Staged]) -> None:
        self._found: dict[tuple[str, str], list[_Reference]] = defaultdict(list)
        for episode in sorted((e for e in episodes if e.success), key=lambda e: e.episode_index):
            frames: dict[str, list[int]] = defaultdict(list)
            for frame, stage in enumerate(episode.stages):
                frames[stage].append(frame)
            labels = success_labels(len(episode.stages))
            for stage, own in frames.items():
                self._found[episode.task, stage].append(_Reference(episode.distances[own], labels[own]))
        self._firsts = {
            key: np.array([item.distances[0] for item in found]) for key, found in self._found.items()
        }

    def nearest(self, episode: Staged, stage: str, first: float) -> _Reference:
        """By the first distance in the stage; of equals, the one with the smaller id."""
        key = episode.task, stage
        if key not in self._firsts:
            raise no_reference(stage, episode.task, episode.episode_index)
        return self._found[key][np.abs(self._firsts[key] - first).argmin()]
