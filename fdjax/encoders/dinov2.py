"""DINOv2, for one image size and only as deep as the last block that is read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fdjax.nn.attention import attend, split_heads
from fdjax.nn.layers import Linear, Mlp, layer_norm
from fdjax.nn.weights import Init

PATCH = 14


@dataclass(frozen=True)
class TrunkShape:
    width: int
    heads: int
    mlp: int
    registers: int
    epsilon: float
    image_size: int
    blocks: tuple[int, ...]
    final_norm: bool = False

    @property
    def grid(self) -> int:
        return self.image_size // PATCH

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "TrunkShape":
        return cls(**{**config, "blocks": tuple(config["blocks"])})


class Block(nnx.Module):
    """The checkpoint's LayerNorm and LayerScale weights are folded into the linear layers beside them."""

    def __init__(self, shape: TrunkShape, dtype: DTypeLike, init: Init) -> None:
        self.qkv = Linear(shape.width, 3 * shape.width, dtype, init)
        self.out = Linear(shape.width, shape.width, dtype, init)
        self.mlp = Mlp(shape.width, shape.mlp, shape.width, dtype, init, exact_gelu=True)
        self.shape = shape

    def __call__(self, x: Float[Array, "batch token width"]) -> Float[Array, "batch token width"]:
        parts = jnp.split(self.qkv(layer_norm(x, self.shape.epsilon)), 3, axis=-1)
        queries, keys, values = (split_heads(part, self.shape.heads) for part in parts)
        x = x + self.out(attend(queries, keys, values))
        return x + self.mlp(layer_norm(x, self.shape.epsilon))


class Dinov2(nnx.Module):
    def __init__(self, shape: TrunkShape, dtype: DTypeLike, init: Init) -> None:
        self.patches = Linear(PATCH * PATCH * 3, shape.width, dtype, init)
        self.positions = nnx.Param(np.zeros((1, shape.grid**2, shape.width), np.float32))
        self.prefix = nnx.Param(np.zeros((1, 1 + shape.registers, shape.width), np.float32))
        self.blocks = nnx.List([Block(shape, dtype, init) for _ in range(max(shape.blocks))])
        self.shape = shape
        if shape.final_norm:
            self.norm = nnx.Param(np.zeros((2, 1, 1, shape.width), np.float32))

    def __call__(self, pixels: Float[Array, "batch size size 3"]) -> Float[Array, "batch grid grid feature"]:
        """The patch tokens of the chosen blocks, concatenated. The residual stream is float32."""
        batch, grid = len(pixels), self.shape.grid
        patches = pixels.reshape(batch, grid, PATCH, grid, -1).swapaxes(2, 3).reshape(batch, grid**2, -1)
        prefix = jnp.repeat(self.prefix[...], batch, axis=0)
        x = jnp.concatenate([prefix, self.patches(patches) + self.positions[...]], axis=1)
        outputs = []
        for block in self.blocks:
            x = block(x)
            outputs.append(x[:, prefix.shape[1] :])
        tapped = [outputs[number - 1] for number in self.shape.blocks]
        if self.shape.final_norm:
            gain, shift = self.norm[...]
            tapped = [layer_norm(tokens, self.shape.epsilon) * gain + shift for tokens in tapped]
        return jnp.concatenate(tapped, axis=-1).reshape(batch, grid, grid, -1)
