"""What a score is read from, and the windowed statistics that read it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

_EVENING = 0.75


class Trace(NamedTuple):
    """A trajectory, and what the network made of the windows that end at its last ticks."""

    trajectory: Trajectory
    surprise: Float[np.ndarray, "step camera rows columns"]
    log_std: Float[np.ndarray, "step camera"]
    """The mean log of the spread that the forecast allowed."""

    @property
    def evened(self) -> Float[np.ndarray, "step camera rows columns"]:
        """The surprise without most of the window's overall strictness; that between its patches stays.

        Where the demonstrations held still the forecast is very strict, and a policy's twitch there would
        outweigh a dropped object.
        """
        return self.surprise.astype(np.float64) * np.exp(2 * _EVENING * self.log_std)[..., None, None]


def recent(values: Float[np.ndarray, "tick ..."], count: int) -> Float[np.ndarray, "tick ... count"]:
    """At each tick, its value and those just before it. Before the first tick, the first value stands in."""
    return sliding_window_view(np.concatenate([values[:1].repeat(count - 1, axis=0), values]), count, axis=0)


def last(values: Float[np.ndarray, "tick"], steps: int) -> Float[np.ndarray, "steps"]:
    """With zeros in front, if the trajectory is too short to have that many."""
    return np.pad(values, (max(steps - len(values), 0), 0))[-steps:]


def root_mean_square(values: Float[np.ndarray, "tick ..."]) -> Float[np.ndarray, "tick"]:
    return np.sqrt(np.square(values).mean(axis=tuple(range(1, values.ndim))))


def first_trusted(trajectory: Trajectory) -> int:
    """The first tick to trust. Some recorders store the last episode's final state in the first row."""
    return int(len(trajectory.states) > 2)


def worst(patches: Float[np.ndarray, "tick rows columns"], share: float) -> Float[np.ndarray, "tick"]:
    """The mean of the highest patches."""
    ordered = np.sort(patches.reshape(len(patches), -1))
    return ordered[:, -max(round(share * ordered.shape[1]), 1) :].mean(axis=1, dtype=np.float64)
