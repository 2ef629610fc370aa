"""SAFE's two probes, as they learn. The runtime scores with their tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Key

from fdjax.nn.layers import Linear
from fdjax.nn.weights import Init


class ProbeExample(NamedTuple):
    """Whole episodes, padded to one length."""

    inputs: Float[Any, "*batch tick feature"]
    weights: Float[Any, "*batch tick"]
    """Zero in the padding."""
    failed: Bool[Any, "*batch"]
    penalty: Float[Any, "*batch"]
    """Zero if held out: that loss picks the checkpoint, and must not fall just because the weights shrink."""


class MlpProbe(nnx.Module):
    def __init__(self, features: int, width: int, init: Init) -> None:
        self.input = Linear(features, width, jnp.float32, init)
        self.output = Linear(width, 1, jnp.float32, init, zero=True)

    def __call__(self, inputs: Float[Array, "batch tick feature"]) -> Float[Array, "batch tick"]:
        """Logits."""
        return self.output(jax.nn.relu(self.input(inputs)))[..., 0]

    @staticmethod
    def shares(length: int) -> Float[np.ndarray, "length"]:
        """The mean of a running sum, as a weighted sum of its terms."""
        return np.arange(length, 0, -1) / length

    @staticmethod
    def errors(
        logits: Float[Array, "batch tick"], failed: Bool[Array, "batch tick"]
    ) -> Float[Array, "batch tick"]:
        """The output in a success, and minus it in a failure, but for a constant."""
        return jax.nn.sigmoid(jnp.where(failed, -logits, logits))


class LstmProbe(nnx.Module):
    def __init__(self, features: int, width: int, init: Init) -> None:
        self.input = Linear(features, 4 * width, jnp.float32, init)
        self.recurrent = nnx.Param(init((width, 4 * width), width**-0.5))
        self.output = Linear(width, 1, jnp.float32, init, zero=True)

    def __call__(self, inputs: Float[Array, "batch tick feature"]) -> Float[Array, "batch tick"]:
        """Logits."""
        recurrent = self.recurrent[...]

        def step(state: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
            write, keep, show, new = jnp.split(gates + state[0] @ recurrent, 4, axis=-1)
            cell = jax.nn.sigmoid(keep + 1) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
            return (hidden, cell), hidden

        blank = jnp.zeros((len(inputs), len(recurrent)))
        _, hidden = jax.lax.scan(step, (blank, blank), self.input(inputs.swapaxes(0, 1)))
        return self.output(hidden)[..., 0].T

    @staticmethod
    def shares(length: int) -> Float[np.ndarray, "length"]:
        return np.full(length, 1 / length)

    @staticmethod
    def errors(
        logits: Float[Array, "batch tick"], failed: Bool[Array, "batch tick"]
    ) -> Float[Array, "batch tick"]:
        return optax.sigmoid_binary_cross_entropy(logits, failed)


Network = MlpProbe | LstmProbe


def tick_weights(
    probe: Network, lengths: Sequence[int], failed: Sequence[bool]
) -> list[Float[np.ndarray, "_tick"]]:
    """Successes and failures weigh alike in all, so that a probe gains nothing by failures being longer."""
    shares = [probe.shares(length) for length in lengths]
    totals = np.bincount(failed, [share.sum() for share in shares])
    scales = len(shares) / (np.count_nonzero(totals) * totals[np.array(failed, int)])
    return [(share * scale).astype(np.float32) for share, scale in zip(shares, scales, strict=True)]


def probe_loss(probe: Network, batch: ProbeExample, _: Key[Array, "batch"] | None) -> Float[Array, ""]:
    errors = probe.errors(probe(batch.inputs), jnp.broadcast_to(batch.failed[:, None], batch.weights.shape))
    kernels = [weight for weight in jax.tree.leaves(nnx.state(probe, nnx.Param)) if weight.ndim == 2]
    size = optax.tree.norm(kernels, squared=True)
    return ((errors * batch.weights).sum(axis=1) + batch.penalty * size).mean()
