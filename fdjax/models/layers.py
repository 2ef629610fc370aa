"""Building blocks that the networks share. Each acts on the last axes of any batch shape."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.models.weights import Init

NORM_EPSILON = 1e-6


class Deep(nnx.Module):
    """A network of many blocks. `set_attributes(rematerialise=True)` trades time for memory in training."""

    rematerialise = False

    def through(self, block: Callable[..., Array], x: Array, *arguments: object) -> Array:
        """When rematerialising, the gradient keeps only `x` and runs the block again."""

        def run(x: Array) -> Array:
            return block(x, *arguments)

        return jax.checkpoint(run)(x) if self.rematerialise else run(x)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, init: Init, zero: bool = False) -> None:
        deviation = 0.0 if zero else inputs**-0.5
        self.kernel = nnx.Param(init((inputs, outputs), deviation))
        self.bias = nnx.Param(np.zeros(outputs, np.float32))
        self.dtype = dtype

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        flat = x.reshape(-1, x.shape[-1]).astype(self.dtype)
        product = flat @ self.kernel[...].astype(self.dtype) + self.bias[...].astype(self.dtype)[None]
        return product.reshape(*x.shape[:-1], -1)


class Mlp(nnx.Module):
    def __init__(
        self,
        inputs: int,
        hidden: int,
        outputs: int,
        dtype: DTypeLike,
        init: Init,
        exact_gelu: bool = False,
    ) -> None:
        self.up = Linear(inputs, hidden, dtype, init)
        self.down = Linear(hidden, outputs, dtype, init)
        self.exact_gelu = exact_gelu

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        hidden = self.up(x)
        if self.exact_gelu:
            # jax.nn.gelu's exact form goes through erfc, which is far slower than erf on a CPU.
            return self.down(0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5)))
        return self.down(jax.nn.gelu(hidden, approximate=True))


class Attention(nnx.Module):
    """Multi-head attention with RMS-normalised queries and keys."""

    def __init__(self, width: int, heads: int, dtype: DTypeLike, init: Init) -> None:
        self.query = Linear(width, width, dtype, init)
        self.key = Linear(width, width, dtype, init)
        self.value = Linear(width, width, dtype, init)
        self.out = Linear(width, width, dtype, init)
        self.gain = nnx.Param(np.ones(width // heads, np.float32))
        self.heads = heads

    def remember(self, x: Float[Array, "*batch token width"]) -> Float[Array, "2 *batch head token depth"]:
        """Keys and values, which can serve many calls."""
        keys = rms_norm(split_heads(self.key(x), self.heads))
        gain = jnp.broadcast_to(self.gain[...].astype(keys.dtype), keys.shape)
        return jnp.stack([keys * gain, split_heads(self.value(x), self.heads)])

    def __call__(
        self,
        x: Float[Array, "*batch token width"],
        memory: Float[Array, "2 *batch head other depth"] | None = None,
    ) -> Float[Array, "*batch token width"]:
        keys, values = self.remember(x) if memory is None else memory
        return self.out(attend(rms_norm(split_heads(self.query(x), self.heads)), keys, values))


class Encoder(nnx.Module):
    """Plain transformer layers."""

    def __init__(self, width: int, heads: int, mlp: int, depth: int, dtype: DTypeLike, init: Init) -> None:
        self.attentions = nnx.List([Attention(width, heads, dtype, init) for _ in range(depth)])
        self.mlps = nnx.List([Mlp(width, mlp, width, dtype, init) for _ in range(depth)])

    def __call__(self, x: Float[Array, "*batch token width"]) -> Float[Array, "*batch token width"]:
        for attention, mlp in zip(self.attentions, self.mlps, strict=True):
            x = x + attention(layer_norm(x))
            x = x + mlp(layer_norm(x))
        return x


def positions(shape: tuple[int, ...], init: Init) -> nnx.Param:
    return nnx.Param(init(shape, 0.2))


def split_heads(x: Float[Array, "*batch token width"], heads: int) -> Float[Array, "*batch head token depth"]:
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def attend(
    queries: Float[Array, "*batch head token depth"],
    keys: Float[Array, "*batch head other depth"],
    values: Float[Array, "*batch head other depth"],
) -> Float[Array, "*batch token width"]:
    logits = jnp.einsum("...qd,...kd->...qk", queries, keys, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(logits * queries.shape[-1] ** -0.5).astype(values.dtype)
    mixed = jnp.einsum("...qk,...kd->...qd", weights, values).swapaxes(-2, -3)
    return mixed.reshape(*mixed.shape[:-2], -1)


def rms_norm(x: Float[Array, "*batch width"], epsilon: float = NORM_EPSILON) -> Float[Array, "*batch width"]:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(jnp.square(wide), axis=-1, keepdims=True) + epsilon)).astype(
        x.dtype
    )


def layer_norm(
    x: Float[Array, "*batch width"], epsilon: float = NORM_EPSILON
) -> Float[Array, "*batch width"]:
    """Without scale and bias, which the next linear layer or the modulation supplies."""
    wide = x.astype(jnp.float32)
    return rms_norm(wide - wide.mean(axis=-1, keepdims=True), epsilon).astype(x.dtype)


def dropout(x: Float[Array, "*shape"], rate: float, key: PRNGKeyArray | None) -> Float[Array, "*shape"]:
    """Does nothing without a key."""
    if key is None or not rate:
        return x
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)


def folded(key: PRNGKeyArray | None, index: int) -> PRNGKeyArray | None:
    return None if key is None else jax.random.fold_in(key, index)


def time_features(time: Float[Array, ""], count: int = 16) -> Float[Array, "2*count"]:
    angles = time * jnp.geomspace(1.0, 100.0, count)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)])


def neighbourhoods(x: Float[Array, "rows columns channel"]) -> Float[Array, "rows columns 9*channel"]:
    """Each patch with its eight neighbours; edges repeat."""
    rows, columns, _ = x.shape
    padded = jnp.pad(x, ((1, 1), (1, 1), (0, 0)), mode="edge")
    return jnp.concatenate(
        [padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3)], axis=-1
    )
