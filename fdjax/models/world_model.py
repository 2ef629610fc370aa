"""The velocity field over a future latent, given past latents and the actions between. One window at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ModelSettings
from fdjax.models.layers import (
    Attention,
    Encoder,
    Linear,
    Mlp,
    dropout,
    layer_norm,
    neighbourhoods,
    positions,
    time_features,
)
from fdjax.models.weights import Init

Frames = Float[Array, "camera rows columns channel"]
Tokens = Float[Array, "frame patch width"]
Memory = Float[Array, "2 head horizon depth"]

# In one step a joint covers about a tenth of its spread.
_TRAVEL_GAIN = 8.0


@dataclass(frozen=True)
class WindowShape:
    cameras: int
    rows: int
    columns: int
    channels: int
    action_features: int
    joints: int


class Context(NamedTuple):
    """All that does not depend on the flow time, computed once per window."""

    history: list[Tokens]
    memories: list[list[Memory | None]]
    action: Float[Array, "width"]


class ActionEncoder(nnx.Module):
    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width = settings.width
        self.stem = Linear(shape.action_features, width, dtype, init)
        self.joints = Linear(settings.history * shape.joints, width, dtype, init) if settings.joints else None
        self.positions = positions((settings.horizon, width), init)
        self.encoder = Encoder(width, settings.heads, settings.mlp, settings.action_depth, dtype, init)

    def __call__(
        self, actions: Float[Array, "horizon feature"], states: Float[Array, "history joint"]
    ) -> Float[Array, "horizon width"]:
        x = self.stem(actions) + self.positions[...]
        if self.joints is not None:
            # A pose far outside training's must not drown the actions.
            pose, travel = jnp.tanh(states[-1:] / 2), jnp.arcsinh(_TRAVEL_GAIN * jnp.diff(states, axis=0))
            x = x + self.joints(jnp.concatenate([pose, travel]).reshape(1, -1))
        return self.encoder(x)


class Block(nnx.Module):
    def __init__(self, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width, heads = settings.width, settings.heads
        self.over_time = Attention(width, heads, dtype, init) if settings.layout == "published" else None
        self.over_space = Attention(width, heads, dtype, init)
        self.to_actions = Attention(width, heads, dtype, init) if settings.cross_attention else None
        self.mlp = Mlp(width, settings.mlp, width, dtype, init)
        self.dropout = settings.dropout

    def __call__(
        self,
        x: Tokens,
        memory: Memory | None,
        modulation: Float[Array, "4 3 1 1 width"],
        key: PRNGKeyArray | None,
    ) -> Tokens:
        def modulated(x: Tokens, layer: int) -> Tokens:
            return layer_norm(x) * (1 + modulation[layer, 1]) + modulation[layer, 0]

        def gated(update: Tokens, layer: int) -> Tokens:
            return modulation[layer, 2] * dropout(update, self.dropout, _fold(key, layer))

        if self.over_time is not None:
            x = x + gated(self.over_time(modulated(x, 0).swapaxes(0, 1)).swapaxes(0, 1), 0)
        x = x + gated(self.over_space(modulated(x, 1)), 1)
        if self.to_actions is not None:
            x = x + gated(
                self.to_actions(modulated(x, 2).reshape(-1, x.shape[-1]), memory).reshape(x.shape), 2
            )
        return x + gated(self.mlp(modulated(x, 3)), 3)


class Branch(nnx.Module):
    """One camera's network.

    `published` gives every history frame its own tokens beside the target's. `folded` has the target's tokens
    only: the history around each patch is embedded once and added to them.
    """

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width, channels = settings.width, shape.channels
        folded = settings.layout == "folded"
        self.stem = Linear(9 * channels if folded else channels, width, dtype, init)
        self.fold = Linear(9 * channels * settings.history, width, dtype, init) if folded else None
        self.times = positions((1 if folded else settings.history + 1, 1, 1, width), init)
        self.rows = positions((1, shape.rows, 1, width), init)
        self.columns = positions((1, 1, shape.columns, width), init)
        # Shift, scale and gate for the four layers, which all blocks share; then shift and scale for the head.
        self.modulation = Linear(width, 14 * width, dtype, init, zero=True)
        self.blocks = nnx.List([Block(settings, dtype, init) for _ in range(settings.depth)])
        self.head = Linear(width, channels, dtype, init, zero=True)
        self.next_head = (
            Linear(width, channels, dtype, init, zero=True) if settings.next_frame_weight else None
        )

    def embed_history(self, history: Float[Array, "history rows columns channel"]) -> Tokens:
        if self.fold is None:
            return _flat(self.stem(history) + self._positions()[:-1])
        stacked = jnp.concatenate([history[-1], *(history[:-1] - history[-1:])], axis=-1)
        return _flat(self.fold(neighbourhoods(stacked))[None] + self._positions())

    def __call__(
        self,
        point: Float[Array, "rows columns channel"],
        history: Tokens,
        memories: list[Memory | None],
        condition: Float[Array, "width"],
        key: PRNGKeyArray | None,
    ) -> Tokens:
        if self.fold is None:
            x = jnp.concatenate([history, _flat(self.stem(point)[None] + self._positions()[-1:])])
        else:
            x = history + _flat(self.stem(neighbourhoods(point))[None])
        modulation = self.modulation(jax.nn.silu(condition)).reshape(14, 1, 1, -1)
        for index, (block, memory) in enumerate(zip(self.blocks, memories, strict=True)):
            x = block(x, memory, modulation[:12].reshape(4, 3, 1, 1, -1), _fold(key, index))
        return layer_norm(x) * (1 + modulation[13]) + modulation[12]

    def _positions(self) -> Float[Array, "frame rows columns width"]:
        return self.times[...] + self.rows[...] + self.columns[...]


class WorldModel(nnx.Module):
    """One branch per camera; they share the action encoder and the time embedding."""

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width = settings.width
        self.actions = ActionEncoder(shape, settings, dtype, init)
        self.pool = Linear(width, width, dtype, init)
        self.time = Mlp(32, width, width, dtype, init)
        self.branches = nnx.List([Branch(shape, settings, dtype, init) for _ in range(shape.cameras)])
        self.settings = settings

    def context(
        self,
        history: Float[Array, "camera history rows columns channel"],
        actions: Float[Array, "horizon feature"],
        states: Float[Array, "history joint"],
    ) -> Context:
        tokens = self.actions(actions, states)
        pooled = self.pool(tokens.mean(axis=0))
        return Context(
            history=[
                branch.embed_history(frames) for branch, frames in zip(self.branches, history, strict=True)
            ],
            memories=[
                [
                    None if block.to_actions is None else block.to_actions.remember(tokens)
                    for block in branch.blocks
                ]
                for branch in self.branches
            ],
            action=pooled if self.settings.modulation else jnp.zeros_like(pooled),
        )

    def velocity(
        self, context: Context, point: Frames, time: Float[Array, ""], key: PRNGKeyArray | None = None
    ) -> Frames:
        tokens = self._tokens(context, point, time, key)
        heads = [branch.head(x[-1]) for branch, x in zip(self.branches, tokens, strict=True)]
        return jnp.stack(heads).reshape(point.shape).astype(jnp.float32)

    def next_frame(self, context: Context, blank: Frames, key: PRNGKeyArray | None = None) -> Frames:
        """With zeros in the target's slot, predict the frame after the history from its last frame's tokens."""
        tokens = self._tokens(context, blank, jnp.zeros(()), key)
        heads = [
            branch.next_head(x[-2:][0])
            for branch, x in zip(self.branches, tokens, strict=True)
            if branch.next_head is not None
        ]
        return jnp.stack(heads).reshape(blank.shape).astype(jnp.float32)

    def _tokens(
        self, context: Context, point: Frames, time: Float[Array, ""], key: PRNGKeyArray | None
    ) -> list[Tokens]:
        condition = self.time(time_features(time)) + context.action
        return [
            branch(
                point[index], context.history[index], context.memories[index], condition, _fold(key, index)
            )
            for index, branch in enumerate(self.branches)
        ]


def _flat(x: Float[Array, "frame rows columns width"]) -> Tokens:
    return x.reshape(len(x), -1, x.shape[-1])


def _fold(key: PRNGKeyArray | None, index: int) -> PRNGKeyArray | None:
    return None if key is None else jax.random.fold_in(key, index)
