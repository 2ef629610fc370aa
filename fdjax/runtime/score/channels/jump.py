"""The channels for a view that changes at a stroke."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..trace import Trace, recent, whereabouts, worst
from ..trajectory import Trajectory
from .protocol import Channel, Demonstrations, PatchValues

if TYPE_CHECKING:
    from jaxtyping import Float

_JUMP_TICKS = 5
_JUMP_SHARE = 3 / 16
_CUT_TICKS = 5
# In deviations of the latents. Successes with fast, jerky motion stay below it.
_LEAST_CUT = 0.4


class Jump(Channel):
    name, history, weight, least_unit, scaled_on = "jump", _JUMP_TICKS + 1, 0.9, 0.2, "training"

    def read(self, trace: Trace) -> PatchValues:
        sudden = np.stack([_jumps(camera, trace.steps) for camera in trace.trajectory.latents], axis=1)
        return PatchValues(worst(sudden, _JUMP_SHARE), np.maximum(sudden, 0))

    def explain(self, trace: Trace) -> str:
        where = whereabouts(self.read(trace).newest)
        return f"The view changed from one frame to the next, most in {where}, faster than anything moves."


class Cut(Channel):
    """A jump of most of the view, beyond the demonstrations'. It stands long enough to count in full."""

    name, history, least_unit, scaled_on = "cut", _JUMP_TICKS + _CUT_TICKS, 0.05, "training"

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        peaks = [_cuts(each, len(each.states)).max(axis=0) for each in demonstrations.trajectories]
        return {"floor": np.maximum(np.quantile(peaks, 0.95, axis=0), _LEAST_CUT)}

    def read(self, trace: Trace) -> Float[np.ndarray, "tick camera"]:
        cuts = _cuts(trace.trajectory, min(trace.steps + _CUT_TICKS - 1, len(trace.trajectory.states)))
        return recent(np.maximum(cuts - self.tensors["floor"][None], 0), _CUT_TICKS).max(axis=-1)

    def explain(self, trace: Trace) -> str:
        return "The whole view changed from one frame to the next, as if the camera was knocked or swapped."


def _cuts(trajectory: Trajectory, steps: int) -> Float[np.ndarray, "steps camera"]:
    return np.stack([np.median(_jumps(camera, steps), axis=(1, 2)) for camera in trajectory.latents], axis=1)


def _jumps(
    latents: Float[np.ndarray, "tick rows columns channel"], steps: int
) -> Float[np.ndarray, "steps rows columns"]:
    """How much more each patch changed a tick ago than just before and since. Real motion is not so brief."""
    needed = latents[-steps - _JUMP_TICKS :]
    change = np.sqrt(np.square(np.diff(needed, axis=0, prepend=needed[:1])).mean(axis=-1))
    around = recent(change, _JUMP_TICKS)[-steps:]
    return around[..., -2] - np.maximum(around[..., :-2].max(axis=-1), around[..., -1])
