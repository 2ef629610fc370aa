"""Moments of the demonstrations: has the robot ever seen this, from here, on this heading?"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from ..trace import first_trusted
from ..trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_MOMENTS = 4096
_MAX_SIDE = 8
_POSE_WEIGHT = 0.6
_HEADING_WEIGHT = 0.8
_HEADING_TICKS = 6
_CHUNK = 512


@dataclass(frozen=True)
class MemoryBank:
    moments: Float[np.ndarray, "camera moment feature"]
    owners: Int[np.ndarray, "moment"]
    """Which demonstration each is from."""
    state_mean: Float[np.ndarray, "joint"]
    state_scale: Float[np.ndarray, "joint"]

    @classmethod
    def fit(
        cls,
        trajectories: Sequence[Trajectory],
        owners: Sequence[int],
        state_mean: Sequence[float],
        state_scale: Sequence[float],
    ) -> MemoryBank:
        empty = cls(np.zeros(0), np.zeros(0, int), np.array(state_mean), np.array(state_scale))
        starts = np.cumsum([0, *(len(trajectory.states) for trajectory in trajectories)])
        chosen = np.random.default_rng(0).permutation(starts[-1])[:_MOMENTS]
        ticks = [chosen[(start <= chosen) & (chosen < stop)] - start for start, stop in pairwise(starts)]
        moments = np.concatenate(
            [empty._features(*pair) for pair in zip(trajectories, ticks, strict=True)], axis=1
        )
        return cls(moments, np.repeat(owners, list(map(len, ticks))), empty.state_mean, empty.state_scale)

    def novelty(
        self, trajectory: Trajectory, steps: int, without: int | None = None
    ) -> tuple[Float[np.ndarray, "steps camera"], Float[np.ndarray, "steps camera rows columns"]]:
        """For the last ticks, the distance to the nearest moment, and each patch's part in it.

        `without` leaves one demonstration's own moments out.
        """
        ticks = np.arange(len(trajectory.states))[-steps:]
        handicap = np.where(self.owners == without, np.float32(1e9), np.float32(0))
        differences = []
        for start in range(0, steps, _CHUNK):
            features = self._features(trajectory, ticks[start : start + _CHUNK])
            # One tick is the live case. There, the threads of a matrix product would fight with torch's.
            products = (
                np.einsum("ctf,cmf->ctm", features, self.moments, optimize=False)
                if steps == 1
                else features @ self.moments.swapaxes(1, 2)
            )
            nearest = ((self._norms + handicap)[:, None] - 2 * products).argmin(axis=-1)
            differences.append(features - np.take_along_axis(self.moments, nearest[..., None], axis=1))
        squares = np.square(np.concatenate(differences, axis=1)).swapaxes(0, 1)
        rows, columns = (_cells(side) for side in trajectory.latents[0].shape[1:3])
        cells = squares[..., : -2 * len(self.state_mean)].reshape(
            *squares.shape[:2], rows[-1] + 1, columns[-1] + 1, -1
        )
        return np.sqrt(squares.sum(axis=-1, dtype=np.float64)), cells.sum(axis=-1)[:, :, rows][..., columns]

    @cached_property
    def _norms(self) -> Float[np.ndarray, "camera moment"]:
        return np.square(self.moments).sum(axis=-1)

    def _features(
        self, trajectory: Trajectory, ticks: Int[np.ndarray, "tick"]
    ) -> Float[np.ndarray, "camera tick feature"]:
        poses = (trajectory.states - self.state_mean) / self.state_scale
        heading = np.tanh(poses[ticks] - poses[np.maximum(ticks - _HEADING_TICKS, first_trusted(trajectory))])
        pose = np.hstack([_POSE_WEIGHT * poses[ticks], _HEADING_WEIGHT * heading]) / poses.shape[1] ** 0.5
        features = []
        for camera in trajectory.latents:
            view = camera[ticks]
            for axis in (1, 2):
                starts = np.unique(_cells(view.shape[axis]), return_index=True)[1]
                view = np.add.reduceat(view, starts, axis=axis) * (len(starts) / view.shape[axis])
            size = math.prod(view.shape[1:])
            features.append(np.hstack([view.reshape(len(ticks), size) / size**0.5, pose]))
        return np.stack(features, dtype=np.float32)


def _cells(side: int) -> Int[np.ndarray, "side"]:
    """The cell of each patch along one side of a coarser grid."""
    return np.arange(side) * min(side, _MAX_SIDE) // side
