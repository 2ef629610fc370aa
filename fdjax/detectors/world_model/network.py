"""The velocity field over a future latent, given past latents and the actions since. One window at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ModelSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.detectors.world_model.layouts import FastBranch, PublishedBranch, Vector, View
from fdjax.nn.attention import Encoder
from fdjax.nn.layers import Linear, Mlp, folded, positions, time_features
from fdjax.nn.weights import Init

Frames = Float[Array, "camera rows columns channel"]


class Context(NamedTuple):
    """All that does not depend on the flow time, computed once per window."""

    views: list[View]
    action: Vector

    @property
    def mean(self) -> Frames:
        return jnp.stack([view.mean for view in self.views])

    @property
    def spread(self) -> Frames:
        return jnp.stack([view.spread for view in self.views])


class ActionEncoder(nnx.Module):
    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width = settings.width
        self.stem = Linear(shape.action_features, width, dtype, init)
        self.positions = positions((settings.horizon, width), init)
        self.encoder = Encoder(
            width, settings.heads, settings.action_mlp or settings.mlp, settings.action_depth, dtype, init
        )

    def __call__(self, actions: Float[Array, "horizon feature"]) -> Float[Array, "horizon width"]:
        x = self.stem(actions) + self.positions[...]
        return self.encoder(x)


class WorldModel(nnx.Module):
    """One branch per camera; they share the action encoder and the time embedding."""

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width, branch = settings.width, FastBranch if settings.layout == "fast" else PublishedBranch
        self.actions = ActionEncoder(shape, settings, dtype, init)
        self.pool = Mlp(width, width, width, dtype, init)
        self.time = Mlp(32, width, width, dtype, init)
        self.branches = nnx.List([branch(shape, settings, dtype, init) for _ in range(shape.cameras)])
        self.settings = settings

    def context(
        self,
        history: Float[Array, "camera history rows columns channel"],
        actions: Float[Array, "horizon feature"],
        key: PRNGKeyArray | None = None,
    ) -> Context:
        tokens = self.actions(actions)
        pooled = self.pool(tokens.mean(axis=0) if self.settings.modulation else jnp.ones_like(tokens[0]))
        views = [
            branch.view(history[index], tokens, pooled, folded(key, index))
            for index, branch in enumerate(self.branches)
        ]
        return Context(views, pooled)

    def velocity(
        self, context: Context, point: Frames, time: Float[Array, ""], key: PRNGKeyArray | None = None
    ) -> Frames:
        condition = self.time(time_features(time)) + context.action
        return jnp.stack(
            [
                branch.velocity(context.views[index], point[index], time, condition, folded(key, index))
                for index, branch in enumerate(self.branches)
            ]
        )

    def next_frame(self, context: Context, time: Float[Array, ""], key: PRNGKeyArray | None = None) -> Frames:
        """The frame just after the history."""
        condition = self.time(time_features(time)) + context.action
        return jnp.stack(
            [
                branch.next_frame(context.views[index], condition, folded(key, index))
                for index, branch in enumerate(self.branches)
            ]
        )
