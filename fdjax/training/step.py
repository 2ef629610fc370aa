"""The train step: what one device does with its share of a batch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from fdjax.cluster.devices import AXIS
from fdjax.config.training import TrainSettings
from fdjax.training.sharding import Sharding, Weights

Objective = Callable[[Weights, Any, Key[Array, "batch"]], Float[Array, ""]]
"""The mean loss of a batch, given one key per example."""

Cutter = Callable[[Any, Any, Key[Array, "batch"]], Any]
"""A device's examples, from its pool, its share of a batch and their keys."""

# Every loss here starts near 1.
_DIVERGED_LOSS = 1e4


class TrainState(NamedTuple):
    weights: Weights
    optimiser: Any
    step: Int[Any, ""]
    loss: Float[Any, ""]
    """A running mean, so that the host need only look now and then."""
    diverged: Bool[Any, ""]


@dataclass(frozen=True)
class Trainer:
    objective: Objective
    settings: TrainSettings
    seed: int
    sharding: Sharding = field(default_factory=Sharding)
    cut: Cutter | None = None

    @property
    def optimiser(self) -> optax.GradientTransformation:
        s = self.settings
        warmup = min(s.warmup, s.steps // 10)
        schedule = optax.warmup_cosine_decay_schedule(
            s.learning_rate / (warmup + 1), s.learning_rate, warmup, s.steps, s.final_learning_rate
        )
        return optax.adamw(schedule, weight_decay=s.weight_decay)

    def start(self, weights: Weights) -> TrainState:
        """On the host. Every count and moment of AdamW starts at zero."""
        optimiser = jax.eval_shape(self.optimiser.init, weights)
        blank = TrainState([], optimiser, np.int32(0), np.float32(0), np.False_)
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), blank)._replace(weights=weights)

    def step(self, state: TrainState, batch: Any, pool: Any = None) -> TrainState:
        (batch, keys), weights = (
            self._examples(batch, pool, state.step),
            self.sharding.gathered(state.weights),
        )
        loss, gradient = self._mean(
            lambda *piece: jax.value_and_grad(self.objective)(weights, *piece), batch, keys
        )
        loss, gradient = jax.lax.pmean(loss, AXIS), self.sharding.averaged(gradient)
        norm = self.sharding.norm(gradient)
        clipped = optax.tree.scale(jnp.minimum(1, self.settings.clip / norm), gradient)
        updates, optimiser = self.optimiser.update(clipped, state.optimiser, state.weights)
        healthy = (loss < _DIVERGED_LOSS) & jnp.isfinite(norm)
        return TrainState(
            weights=optax.apply_updates(state.weights, updates),
            optimiser=optimiser,
            step=state.step + 1,
            loss=state.loss + (loss - state.loss) / jnp.minimum(state.step + 1, 20),
            diverged=state.diverged | ~healthy,
        )

    def steps(self, state: TrainState, batches: Any, count: Int[Array, ""], pool: Any) -> TrainState:
        """On the first `count` of a stack of batches.

        The loop's body is the same code for any count and any height of the stack, so the result does not
        depend on how steps are grouped.
        """

        def one(index: Int[Array, ""], state: TrainState) -> TrainState:
            batch = jax.tree.map(lambda stack: stack[index], batches)
            return self.step(state, jax.lax.optimization_barrier(batch), pool)

        return jax.lax.fori_loop(0, count, one, state)

    def evaluate(self, weights: Weights, batch: Any, pool: Any) -> Float[Array, ""]:
        """With the same noise every time, so that two checkpoints can be compared."""
        (batch, keys), whole = self._examples(batch, pool, jnp.array(0)), self.sharding.gathered(weights)
        return jax.lax.pmean(self._mean(lambda *piece: self.objective(whole, *piece), batch, keys), AXIS)

    def healthy(self, loss: float) -> bool:
        return loss < _DIVERGED_LOSS

    def _examples(self, batch: Any, pool: Any, step: Int[Array, ""]) -> tuple[Any, Key[Array, "batch"]]:
        """An example's key depends on its place in the global batch, not on how many devices share that."""
        count = len(jax.tree.leaves(batch)[0])
        places = jax.lax.axis_index(AXIS) * count + jnp.arange(count)
        key = jax.random.fold_in(jax.random.key(self.seed), step)
        keys = jax.vmap(lambda place: jax.random.fold_in(key, place))(places)
        # Without the barrier, XLA would cut the examples again for each of their uses.
        return jax.lax.optimization_barrier(self.cut(pool, batch, keys)) if self.cut else batch, keys

    def _mean(
        self, function: Callable[[Any, Key[Array, "batch"]], Any], batch: Any, keys: Key[Array, "batch"]
    ) -> Any:
        """Over the pieces of this device's share."""
        count = self.settings.accumulate
        if count == 1:
            return function(batch, keys)
        # Piece i takes every count-th example, which is the same set on any number of devices.
        pieces = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), (batch, keys))
        shapes = jax.eval_shape(function, *jax.tree.map(lambda x: x[0], pieces))

        def add(total: Any, piece: tuple[Any, Key[Array, "batch"]]) -> tuple[Any, None]:
            return jax.tree.map(lambda old, new: old + new / count, total, function(*piece)), None

        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), pieces)[0]
