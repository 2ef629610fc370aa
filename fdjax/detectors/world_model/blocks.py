"""The world model's transformer blocks, and the global modulation that they share."""

from functools import partial

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ModelSettings
from fdjax.nn.attention import Attention, KeyValues
from fdjax.nn.layers import Deep, Drop, Linear, Mlp, dropout, folded, layer_norm, unchanged
from fdjax.nn.weights import Init

Tokens = Float[Array, "frame patch width"]

_ALL = slice(None)


def output_layer(settings: ModelSettings, outputs: int, dtype: DTypeLike, init: Init) -> Linear | Mlp:
    """Of the modulation or of the next frame. It starts at zero."""
    if settings.layout == "paper":
        return Mlp(settings.width, settings.width, outputs, dtype, init, zero=True)
    return Linear(settings.width, outputs, dtype, init, zero=True)


class Block(nnx.Module):
    """Attention over time, attention over space, cross-attention to the actions, and an MLP."""

    def __init__(self, settings: ModelSettings, actions: bool, dtype: DTypeLike, init: Init) -> None:
        width, heads = settings.width, settings.heads
        self.over_time = Attention(width, heads, dtype, init) if settings.layout != "fast" else None
        self.over_space = Attention(width, heads, dtype, init)
        self.to_actions = Attention(width, heads, dtype, init) if actions else None
        self.mlp = Mlp(width, settings.mlp, width, dtype, init)
        self.dropout, self.as_paper = settings.dropout, settings.layout == "paper"

    def __call__(
        self,
        x: Tokens,
        memory: KeyValues | None,
        modulation: Float[Array, "4 3 1 1 width"],
        key: PRNGKeyArray | None,
        frames: slice,
    ) -> Float[Array, "wanted patch width"]:
        def modulated(x: Tokens, layer: int) -> Tokens:
            return layer_norm(x) * (1 + modulation[layer, 1]) + modulation[layer, 0]

        def gated(update: Tokens, layer: int) -> Tokens:
            update = dropout(update, self.dropout, folded(key, layer))
            return update if self.as_paper and layer == 2 else modulation[layer, 2] * update

        def inner(layer: int) -> Drop:
            """Of the attention's weights, or of the MLP's hidden layer."""
            if key is None or not (self.as_paper and self.dropout):
                return unchanged
            return partial(dropout, rate=self.dropout, key=folded(key, 4 + layer))

        if self.over_time is not None:
            x = x[frames] + gated(self.over_time.over_frames(modulated(x, 0), frames, inner(0)), 0)
        x = x + gated(self.over_space(modulated(x, 1), inner(1)), 1)
        if self.to_actions is not None and memory is not None:
            recalled = self.to_actions.recall(modulated(x, 2).reshape(-1, x.shape[-1]), memory, inner(2))
            x = x + gated(recalled.reshape(x.shape), 2)
        return x + gated(self.mlp(modulated(x, 3), inner(3)), 3)


class Stack(Deep):
    def __init__(
        self, settings: ModelSettings, depth: int, actions: bool, dtype: DTypeLike, init: Init
    ) -> None:
        # Shift, scale and gate for the four layers of every block; then shift and scale for the output.
        self.modulation = output_layer(settings, 14 * settings.width, dtype, init)
        self.blocks = nnx.List([Block(settings, actions, dtype, init) for _ in range(depth)])

    def remember(self, actions: Float[Array, "horizon width"]) -> list[KeyValues | None]:
        return [
            None if block.to_actions is None else block.to_actions.remember(actions) for block in self.blocks
        ]

    def __call__(
        self,
        x: Tokens,
        memories: list[KeyValues | None],
        condition: Float[Array, "width"],
        key: PRNGKeyArray | None,
        frames: slice = _ALL,
    ) -> Float[Array, "wanted patch width"]:
        """The tokens of `frames`. The last block works on no others, since nothing would read them."""
        modulation = self.modulation(jax.nn.silu(condition)).reshape(14, 1, 1, -1)
        shared = modulation[:12].reshape(4, 3, 1, 1, -1)
        for index, (block, memory) in enumerate(zip(self.blocks, memories, strict=True)):
            wanted = frames if index == len(self.blocks) - 1 else _ALL
            x = self.through(block, x, memory, shared, folded(key, index), wanted)
        return layer_norm(x) * (1 + modulation[13]) + modulation[12]
