"""The channel for a view that changes at a stroke."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..trace import Trace, recent, whereabouts, worst
from .protocol import Channel, PatchValues

if TYPE_CHECKING:
    from jaxtyping import Float

_JUMP_TICKS = 5
_JUMP_SHARE = 3 / 16


class Jump(Channel):
    name, history, weight, least_unit, scaled_on = "jump", _JUMP_TICKS + 1, 0.9, 0.2, "training"

    def read(self, trace: Trace) -> PatchValues:
        sudden = np.stack([_jumps(camera, trace.steps) for camera in trace.trajectory.latents], axis=1)
        return PatchValues(worst(sudden, _JUMP_SHARE), np.maximum(sudden, 0))

    def explain(self, trace: Trace) -> str:
        where = whereabouts(self.read(trace).newest)
        return f"The view changed from one frame to the next, most in {where}, faster than anything moves."


def _jumps(
    latents: Float[np.ndarray, "tick rows columns channel"], steps: int
) -> Float[np.ndarray, "steps rows columns"]:
    """How much more each patch changed a tick ago than just before and since. Real motion is not so brief."""
    needed = latents[-steps - _JUMP_TICKS :]
    change = np.sqrt(np.square(np.diff(needed, axis=0, prepend=needed[:1])).mean(axis=-1))
    around = recent(change, _JUMP_TICKS)[-steps:]
    return around[..., -2] - np.maximum(around[..., :-2].max(axis=-1), around[..., -1])
