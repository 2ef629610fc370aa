"""The channel for something on the lens, or just before it."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..trace import Trace, running_mean, whereabouts, worst
from .protocol import Channel, PatchValues

if TYPE_CHECKING:
    from jaxtyping import Float

_TICKS = 10
_WORST_SHARE = 5 / 64
# A plain object near the lens gets up to this chance too.
_DOUBT = 0.55
_USUAL_LOGIT = -3.0


class Obstruction(Channel):
    """Training gives it a classifier of patches. Without pictures to train on, it has none and stays at 0."""

    name, history, least_unit = "obstruction", 1, 0.2

    def read(self, trace: Trace) -> PatchValues:
        latents = np.stack([camera[-trace.steps :] for camera in trace.trajectory.latents], axis=1)
        chances = np.zeros(latents.shape[:-1])
        if self.tensors:
            chances = 0.5 + 0.5 * np.tanh(obstruction_logits(np, self.tensors, latents) / 2)
        lasting = running_mean(chances, _TICKS, trace.memory)
        read = trace.memory["read"] = PatchValues(
            np.maximum(worst(lasting, _WORST_SHARE) - _DOUBT, 0), lasting
        )
        return read

    def explain(self, trace: Trace) -> str:
        return f"Something blurs or covers {whereabouts(trace.memory['read'].newest)} of the view."


def obstruction_logits(
    xp: ModuleType, tensors: Mapping[str, Any], latents: Float[Any, "tick camera rows columns channel"]
) -> Float[Any, "tick camera rows columns"]:
    """From each patch, its eight neighbours and the view's mean. `xp` is NumPy, or in training JAX's."""
    rows, columns = latents.shape[2:4]
    padded = xp.pad(latents, ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    around = xp.concatenate(
        [padded[:, :, i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3)], axis=-1
    )
    x = xp.maximum(around @ tensors["stem"] + tensors["positions"][None], 0)
    x = x + xp.maximum(x @ tensors["hidden"] + x.mean(axis=(2, 3), keepdims=True) @ tensors["context"], 0)
    return x @ tensors["head"] + _USUAL_LOGIT
