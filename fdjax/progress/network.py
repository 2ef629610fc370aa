"""The progress estimator: features of each frame, and a head over a few of the last frames' and the task."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from fdjax.detectors.protocol import WindowShape
from fdjax.nn.layers import Linear, Mlp, layer_norm
from fdjax.nn.weights import Init
from fdjax.runtime.score.progress import LAGS, TASK_FEATURES, lagged

_PATCH_FEATURES = 16


class ProgressNetwork(nnx.Module):
    """Causal, and with a bounded memory: it cannot tell how long an episode has run."""

    def __init__(
        self, shape: WindowShape, mean: Sequence[float], gain: Sequence[float], width: int, init: Init
    ) -> None:
        """A joint is seen as its distance from `mean`, times `gain`."""
        dtype, patches = jnp.float32, shape.rows * shape.columns
        self.mean, self.gain = (nnx.Variable(np.array(values, np.float32)) for values in (mean, gain))
        self.patch = Linear(shape.channels, _PATCH_FEATURES, dtype, init)
        self.view = Linear(shape.cameras * patches * _PATCH_FEATURES, width, dtype, init)
        self.joints = Linear(len(mean), width, dtype, init)
        self.frame = Mlp(width, 2 * width, width, dtype, init)
        # From zero, so that a word that no training task has stays without effect.
        self.task = Linear(TASK_FEATURES, 2 * width, dtype, init, zero=True)
        self.history = Linear(len(LAGS) * width, 2 * width, dtype, init)
        self.head = Mlp(2 * width, width, 2, dtype, init)

    def __call__(
        self,
        latents: Float[Array, "clip tick camera rows columns channel"],
        states: Float[Array, "clip tick joint"],
        task: Float[Array, "clip feature"],
    ) -> Float[Array, "clip tick 2"]:
        """The logits of progress and of being done."""
        patches = jax.nn.relu(self.patch(latents)).reshape(*states.shape[:2], -1)
        joints = (states - self.mean[...][None, None]) * self.gain[...][None, None]
        frames = self.view(patches) + self.joints(joints)
        frames = layer_norm(frames + self.frame(layer_norm(frames)))
        history = frames[:, lagged(frames.shape[1])].reshape(*frames.shape[:2], -1)
        return self.head(jax.nn.relu(self.history(history) + self.task(task)[:, None]))
