"""Without a simulator's state, an episode is a walk through the space of its latents and joints."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from fdjax.progress.alignment import no_reference
from fdjax.runtime.score.trajectory import Trajectory

_POOLED_SIDE = 4
_NEIGHBOURS = 3
_MAX_POINTS = 1500
_FAMILIAR_QUANTILE, _FAMILIAR_MARGIN = 0.98, 1.5
# About a reach in metres, so that the published tolerance is as fine here as it is there.
_STAGE_SPAN = 0.2


@dataclass(frozen=True, eq=False)
class Walk:
    episode_index: int
    task: str
    success: bool
    points: Float[np.ndarray, "tick feature"]


def points_of(trajectory: Trajectory, state_scale: Sequence[float]) -> Float[np.ndarray, "tick feature"]:
    """Latents and joints count alike. The latents are averaged over neighbouring patches."""
    joints = trajectory.states / np.array(state_scale)
    latents = np.hstack(
        [_pooled(_pooled(camera, 1), 2).reshape(len(camera), -1) for camera in trajectory.latents]
    )
    return np.hstack([part / part.shape[1] ** 0.5 for part in (latents, joints)], dtype=np.float32)


def subgoal_distances(
    walks: Sequence[Walk], stages: Mapping[Walk, Shaped[np.ndarray, "_tick"]]
) -> dict[Walk, Float[np.ndarray, "_tick"]]:
    """For walks of one task. A stage's subgoal is where the other successes were as they last left it."""
    ends: dict[object, dict[Walk, Int[np.ndarray, "1"]]] = defaultdict(dict)
    for walk in (walk for walk in walks if walk.success):
        for stage in np.unique(stages[walk]).tolist():
            ends[stage][walk] = np.flatnonzero(stages[walk] == stage)[-1:]
    for walk in walks:
        if missing := set(stages[walk].tolist()) - ends.keys():
            raise no_reference(str(min(missing)), walk.task, walk.episode_index)
    distances = {walk: np.zeros(len(walk.points)) for walk in walks}
    for stage, reached in ends.items():
        subgoal, ticks = _Cloud(reached), {walk: stages[walk] == stage for walk in walks}
        found = {walk: subgoal.distances(walk, ticks[walk]) for walk in walks}
        span = np.median([found[walk].max() for walk in reached]) or 1.0
        for walk in walks:
            distances[walk][ticks[walk]] = found[walk] * _STAGE_SPAN / span
    return distances


class Examples:
    """Successes of one task whose stages are known. Each passes through all, which are numbered from 0."""

    def __init__(self, stages: Mapping[Walk, Int[np.ndarray, "_tick"]]) -> None:
        self._known = stages
        count = max(int(own.max()) for own in stages.values()) + 1
        self._clouds = [
            _Cloud({walk: np.flatnonzero(own == stage) for walk, own in stages.items()})
            for stage in range(count)
        ]

    def in_order(self, walk: Walk) -> Int[np.ndarray, "tick"]:
        """The stages of another success: the cuts that leave its ticks nearest to the examples'."""
        costs = self._distances(walk)
        totals = np.full(costs.shape, np.inf)
        totals[0, 0] = costs[0, 0]
        for tick in range(1, len(costs)):
            totals[tick] = costs[tick] + np.minimum(totals[tick - 1], [np.inf, *totals[tick - 1, :-1]])
        stages = np.full(len(costs), min(costs.shape) - 1)
        for tick in range(len(costs) - 2, -1, -1):
            stage = stages[tick + 1]
            stages[tick] = stage - (stage > 0 and totals[tick, stage - 1] < totals[tick, stage])
        return stages

    def recognised(
        self, walk: Walk, allowed: Bool[np.ndarray, "tick stage"] | bool = True
    ) -> Int[np.ndarray, "tick"]:
        """The stages of any episode. It is in the nearest that it resembles, and skips none.

        While it resembles none, it has lost what it last gained, and is one stage back.
        """
        distances = self._distances(walk)
        distances = np.where(allowed & (distances <= self._limits), distances, np.inf)
        stages, matched = np.zeros(len(distances), int), 0
        for tick, row in enumerate(distances):
            if np.isfinite(row[: matched + 2]).any():
                stages[tick] = matched = int(row[: matched + 2].argmin())
            else:
                stages[tick] = max(matched - 1, 0)
        return stages

    def _distances(self, walk: Walk) -> Float[np.ndarray, "tick stage"]:
        return np.stack([cloud.distances(walk, slice(None)) for cloud in self._clouds], axis=1)

    @cached_property
    def _limits(self) -> Float[np.ndarray, "stage"]:
        """How far the examples get from one another."""
        apart = [
            np.concatenate([cloud.distances(walk, own == stage) for walk, own in self._known.items()])
            for stage, cloud in enumerate(self._clouds)
        ]
        return _FAMILIAR_MARGIN * np.array([np.quantile(values, _FAMILIAR_QUANTILE) for values in apart])


class _Cloud:
    """Some ticks of several walks, thinned to a bounded number."""

    def __init__(self, ticks: Mapping[Walk, Int[np.ndarray, "_tick"]]) -> None:
        owners = np.concatenate([np.full(len(own), walk.episode_index) for walk, own in ticks.items()])
        kept = slice(None, None, len(owners) // _MAX_POINTS + 1)
        self._points = np.concatenate([walk.points[own] for walk, own in ticks.items()])[kept].copy()
        self._owners = owners[kept]

    def distances(self, walk: Walk, ticks: Bool[np.ndarray, "tick"] | slice) -> Float[np.ndarray, "_tick"]:
        """To the nearest few points. A walk's own are left out, so a success is measured like a failure."""
        others = self._owners != walk.episode_index
        points = self._points[others] if others.any() else self._points
        count = min(_NEIGHBOURS, len(points))
        own = walk.points[ticks]
        squares = np.square(own).sum(axis=1)[:, None] + np.square(points).sum(axis=1) - 2 * own @ points.T
        return np.sqrt(np.partition(squares, count - 1, axis=1)[:, :count].clip(0)).mean(axis=1)


def _pooled(latents: Float[np.ndarray, "*shape"], axis: int) -> Float[np.ndarray, "*pooled"]:
    parts = np.array_split(latents, min(_POOLED_SIDE, latents.shape[axis]), axis)
    return np.stack([part.mean(axis) for part in parts], axis)
