"""Moments of the demonstrations: has the robot ever seen this, from here, on this heading?"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ..trace import Trace, first_trusted, whereabouts
from ..trajectory import Trajectory
from .protocol import Channel, Demonstrations, PatchValues

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_MOMENTS = 4096
_MAX_SIDE = 8
_POSE_WEIGHT = 0.6
_HEADING_WEIGHT = 0.8
_HEADING_TICKS = 6
_CHUNK = 512
_OPENING_TICKS = 10


@dataclass(frozen=True)
class MemoryBank:
    moments: Float[np.ndarray, "camera moment feature"]
    owners: Int[np.ndarray, "moment"]
    """Which demonstration each is from."""
    state_mean: Float[np.ndarray, "joint"]
    state_scale: Float[np.ndarray, "joint"]

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> MemoryBank:
        recorded, relit, robot, _ = demonstrations
        groups = [(trajectory, *copies) for trajectory, copies in zip(recorded, relit, strict=True)]
        trajectories = [trajectory for group in groups for trajectory in group]
        owners = [index for index, group in enumerate(groups) for _ in group]
        empty = cls(
            np.zeros((0, 0, 0)), np.zeros(0, int), np.array(robot.state_mean), np.array(robot.state_scale)
        )
        starts = np.cumsum([0, *(len(trajectory.states) for trajectory in trajectories)])
        chosen = np.random.default_rng(0).permutation(starts[-1])[:_MOMENTS]
        ticks = [chosen[(start <= chosen) & (chosen < stop)] - start for start, stop in pairwise(starts)]
        moments = np.concatenate(
            [empty._features(*pair) for pair in zip(trajectories, ticks, strict=True)], axis=1
        )
        return cls(moments, np.repeat(owners, list(map(len, ticks))), empty.state_mean, empty.state_scale)

    def novelty(
        self, trajectory: Trajectory, ticks: Int[np.ndarray, "tick"], without: int | None = None
    ) -> PatchValues:
        """At each of the `ticks`, the distance to the nearest moment, and each patch's part in it.

        `without` leaves one demonstration's own moments out.
        """
        handicap = np.where(self.owners == without, np.float32(1e9), np.float32(0))
        differences = []
        for start in range(0, len(ticks), _CHUNK):
            features = self._features(trajectory, ticks[start : start + _CHUNK])
            # One tick is the live case. There, the threads of a matrix product would fight with torch's.
            products = (
                np.einsum("ctf,cmf->ctm", features, self.moments, optimize=False)
                if len(ticks) == 1
                else features @ self.moments.swapaxes(1, 2)
            )
            nearest = ((self._norms + handicap)[:, None] - 2 * products).argmin(axis=-1)
            differences.append(features - np.take_along_axis(self.moments, nearest[..., None], axis=1))
        squares = np.square(np.concatenate(differences, axis=1)).swapaxes(0, 1)
        rows, columns = (_cells(side) for side in trajectory.latents[0].shape[1:3])
        cells = squares[..., : -2 * len(self.state_mean)].reshape(
            *squares.shape[:2], rows[-1] + 1, columns[-1] + 1, -1
        )
        distances = np.sqrt(squares.sum(axis=-1, dtype=np.float64))
        return PatchValues(distances, cells.sum(axis=-1)[:, :, rows][..., columns])

    def by_view(
        self, latents: Sequence[Float[np.ndarray, "tick rows columns channel"]]
    ) -> tuple[Float[np.ndarray, "tick camera"], Float[np.ndarray, "tick joint"]]:
        """Heedless of the joints: each camera's distance to its nearest view, and the pose where all are."""
        joints, views = len(self.state_mean), np.stack(list(map(_view_features, latents)), dtype=np.float32)
        known, posed = np.split(self.moments, [-2 * joints], axis=-1)
        products = np.einsum("ctf,cmf->ctm", views, known, optimize=views.shape[1] > 1)
        squares = (self._norms - np.square(posed).sum(axis=-1))[:, None] - 2 * products
        distances = np.sqrt(np.maximum(squares.min(axis=-1) + np.square(views).sum(axis=-1), 1e-12))
        poses = posed[0, squares.sum(axis=0).argmin(axis=-1), :joints] * joints**0.5 / _POSE_WEIGHT
        return distances.T, poses * self.state_scale + self.state_mean

    @cached_property
    def _norms(self) -> Float[np.ndarray, "camera moment"]:
        return np.square(self.moments).sum(axis=-1)

    def _features(
        self, trajectory: Trajectory, ticks: Int[np.ndarray, "tick"]
    ) -> Float[np.ndarray, "camera tick feature"]:
        poses = (trajectory.states - self.state_mean) / self.state_scale
        heading = np.tanh(poses[ticks] - poses[np.maximum(ticks - _HEADING_TICKS, first_trusted(trajectory))])
        pose = np.hstack([_POSE_WEIGHT * poses[ticks], _HEADING_WEIGHT * heading]) / poses.shape[1] ** 0.5
        views = (np.hstack([_view_features(camera[ticks]), pose]) for camera in trajectory.latents)
        return np.stack(list(views), dtype=np.float32)


class UnfamiliarView(Channel):
    name, history, least_unit = "unfamiliar view", _HEADING_TICKS + 2, 0.05
    family, scaled_on = "memory", "training"

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self.bank = MemoryBank(**tensors)

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        return asdict(MemoryBank.fit(demonstrations))

    def read(self, trace: Trace) -> PatchValues:
        ticks = np.arange(len(trace.trajectory.states))[-trace.steps :]
        return self.bank.novelty(trace.trajectory, ticks, trace.demonstration)

    def explain(self, trace: Trace) -> str:
        where = whereabouts(self.read(trace).newest)
        return f"No demonstration saw this view from this pose. It differs most in {where}."


class UnfamiliarScene(UnfamiliarView):
    """Episodes begin much alike, so another scene stands out there far more than in the thick of the task."""

    name, weight, default = "unfamiliar scene", 0.92, False

    def read(self, trace: Trace) -> PatchValues:
        trajectory = trace.trajectory
        ticks = np.arange(len(trajectory.states))[-trace.steps :]
        patches = np.zeros((len(ticks), len(trajectory.latents), *trajectory.latents[0].shape[1:3]))
        values = np.zeros(patches.shape[:2])
        if (opening := trace.start + ticks < _OPENING_TICKS).any():
            values[opening], patches[opening] = self.bank.novelty(
                trajectory, ticks[opening], trace.demonstration
            )
        return PatchValues(values, patches)

    def explain(self, trace: Trace) -> str:
        return "The episode opened on a scene unlike that of any demonstration."


def _view_features(view: Float[np.ndarray, "tick rows columns channel"]) -> Float[np.ndarray, "tick feature"]:
    for axis in (1, 2):
        if view.shape[axis] > _MAX_SIDE:
            starts = np.unique(_cells(view.shape[axis]), return_index=True)[1]
            view = np.add.reduceat(view, starts, axis=axis) * (len(starts) / view.shape[axis])
    size = math.prod(view.shape[1:])
    return view.reshape(len(view), size) / size**0.5


def _cells(side: int) -> Int[np.ndarray, "side"]:
    """The cell of each patch along one side of a coarser grid."""
    return np.arange(side) * min(side, _MAX_SIDE) // side


def view_distances(bank: MemoryBank, trajectory: Trajectory) -> Float[np.ndarray, "tick camera"]:
    """From each view to the nearest that its camera had in training."""
    return np.sqrt(bank.novelty(trajectory, np.arange(len(trajectory.states))).patches.mean(axis=(2, 3)))
