"""A transformer over the patches of one frame, with no history and no actions: the baselines' network."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fdjax.config.settings import ModelSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.detectors.world_model.network import Frames
from fdjax.nn.attention import Encoder
from fdjax.nn.layers import Linear, Mlp, layer_norm, neighbourhoods, positions, time_features
from fdjax.nn.weights import Init


class FrameNetwork(nnx.Module):
    def __init__(
        self, shape: WindowShape, outputs: int, settings: ModelSettings, dtype: DTypeLike, init: Init
    ) -> None:
        width = settings.width
        self.stem = Linear(9 * shape.channels, width, dtype, init)
        self.positions = positions((shape.cameras, shape.rows, shape.columns, width), init)
        self.time = Mlp(32, width, width, dtype, init)
        self.encoder = Encoder(width, settings.heads, settings.mlp, settings.depth, dtype, init)
        self.head = Linear(width, outputs, dtype, init)

    def __call__(self, frames: Frames, time: Float[Array, ""]) -> Float[Array, "camera rows columns output"]:
        x = self.stem(jax.vmap(neighbourhoods)(frames)) + self.positions[...]
        x = x + self.time(time_features(time))[None, None, None]
        x = self.encoder(x.reshape(len(x), -1, x.shape[-1])).reshape(x.shape)
        return self.head(layer_norm(x)).astype(jnp.float32)
