"""One camera's network, in each token layout."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ModelSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.detectors.world_model.blocks import Stack, Tokens, output_layer
from fdjax.nn.attention import KeyValues
from fdjax.nn.layers import Linear, Mlp, neighbourhoods, positions
from fdjax.nn.weights import Init

Frame = Float[Array, "rows columns channel"]
History = Float[Array, "history rows columns channel"]
Vector = Float[Array, "width"]

# In the latents' own standard deviations.
_LEAST_SPREAD = 0.03


class View(NamedTuple):
    """All of one camera that does not depend on the flow time. The flow acts on (frame - mean) / spread."""

    tokens: Tokens
    memories: list[KeyValues | None]
    mean: Frame
    spread: Frame


class PublishedBranch(nnx.Module):
    """Each history frame has its own tokens, which pass through all blocks at every solver call."""

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width, channels = settings.width, shape.channels
        self.stem = Linear(channels, width, dtype, init)
        self.joined = settings.layout == "paper"
        part = width // 3 if self.joined else width
        self.times = positions((settings.history + 1, 1, 1, part), init)
        self.rows = positions((1, shape.rows, 1, part), init)
        self.columns = positions((1, 1, shape.columns, part), init)
        self.flow = Stack(settings, settings.depth, settings.cross_attention, dtype, init)
        self.head, self.next_head = _heads(settings, channels, dtype, init)

    def view(
        self,
        history: History,
        actions: Float[Array, "horizon width"],
        pooled: Vector,
        key: PRNGKeyArray | None,
    ) -> View:
        tokens = _flat(self.stem(history) + self._positions()[:-1])
        return View(
            tokens, self.flow.remember(actions), jnp.zeros_like(history[0]), jnp.ones_like(history[0])
        )

    def velocity(
        self, view: View, point: Frame, time: Float[Array, ""], condition: Vector, key: PRNGKeyArray | None
    ) -> Frame:
        return _frame(self.head(self._tokens(view, point, condition, key, slice(-1, None))), point)

    def next_frame(self, view: View, condition: Vector, key: PRNGKeyArray | None) -> Frame:
        """With zeros in the target's slot, from the tokens of the history's last frame."""
        assert self.next_head is not None
        blank = jnp.zeros_like(view.mean)
        return _frame(self.next_head(self._tokens(view, blank, condition, key, slice(-2, -1))), blank)

    def _tokens(
        self, view: View, point: Frame, condition: Vector, key: PRNGKeyArray | None, frame: slice
    ) -> Float[Array, "patch width"]:
        target = _flat(self.stem(point)[None] + self._positions()[-1:])
        return self.flow(jnp.concatenate([view.tokens, target]), view.memories, condition, key, frame)[0]

    def _positions(self) -> Float[Array, "frame rows columns width"]:
        times, rows, columns = jnp.broadcast_arrays(self.times[...], self.rows[...], self.columns[...])
        return jnp.concatenate([times, rows, columns], axis=-1) if self.joined else times + rows + columns


class FastBranch(nnx.Module):
    """The history is folded into one frame of tokens and passes through the deep stack once.

    That gives a forecast, with a mean and a spread for every latent. The ODE calls only a shallow stack,
    which transports what the forecast missed.
    """

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        width, channels = settings.width, shape.channels
        self.fold = Linear(9 * channels * settings.history, width, dtype, init)
        self.positions = positions((1, shape.rows, shape.columns, width), init)
        self.past = Stack(settings, settings.depth, settings.cross_attention, dtype, init)
        self.forecast = Linear(width, 2 * channels, dtype, init, zero=True)
        self.stem = Linear(9 * channels, width, dtype, init)
        self.flow = Stack(settings, settings.flow_depth, False, dtype, init)
        self.head, self.next_head = _heads(settings, channels, dtype, init)

    def view(
        self,
        history: History,
        actions: Float[Array, "horizon width"],
        pooled: Vector,
        key: PRNGKeyArray | None,
    ) -> View:
        stacked = jnp.concatenate([history[-1], *(history[:-1] - history[-1:])], axis=-1)
        folded = _flat(self.fold(neighbourhoods(stacked))[None] + self.positions[...])
        tokens = self.past(folded, self.past.remember(actions), pooled, key)
        change, spread = jnp.split(_frame(self.forecast(tokens[0]), history[-1]), 2, axis=-1)
        spread = _LEAST_SPREAD + jax.nn.softplus(spread)
        return View(tokens, self.flow.remember(actions), history[-1] + change, spread)

    def velocity(
        self, view: View, point: Frame, time: Float[Array, ""], condition: Vector, key: PRNGKeyArray | None
    ) -> Frame:
        tokens = self.flow(
            view.tokens + _flat(self.stem(neighbourhoods(point))[None]), view.memories, condition, key
        )
        # The field that leaves a standard normal as it is: where the forecast is right, nothing is left to
        # learn.
        normal = (2 * time - 1) / (time**2 + (1 - time) ** 2) * point
        return normal + _frame(self.head(tokens[0]), point)

    def next_frame(self, view: View, condition: Vector, key: PRNGKeyArray | None) -> Frame:
        assert self.next_head is not None
        return _frame(self.next_head(view.tokens[0]), view.mean)


def _heads(
    settings: ModelSettings, channels: int, dtype: DTypeLike, init: Init
) -> tuple[Linear, Linear | Mlp | None]:
    """Of the velocity, and of the next frame."""
    following = output_layer(settings, channels, dtype, init) if settings.next_frame_weight else None
    return Linear(settings.width, channels, dtype, init, zero=True), following


def _flat(x: Float[Array, "frame rows columns width"]) -> Tokens:
    return x.reshape(len(x), -1, x.shape[-1])


def _frame(patches: Float[Array, "patch value"], like: Frame) -> Float[Array, "rows columns value"]:
    return patches.reshape(*like.shape[:2], -1).astype(jnp.float32)
