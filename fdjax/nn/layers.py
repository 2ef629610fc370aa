"""Building blocks that the networks share. Each acts on the last axes of any batch shape."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from fdjax.nn.weights import Init

NORM_EPSILON = 1e-6

Drop = Callable[[Array], Array]
"""Dropout, with its rate and its key."""


def unchanged(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return x


class Deep(nnx.Module):
    """A network of many blocks. `set_attributes(rematerialise=True)` trades time for memory in training."""

    rematerialise = False

    def through(self, block: Callable[..., Array], x: Array, *arguments: object) -> Array:
        """When rematerialising, the gradient keeps only `x` and runs the block again."""

        def run(x: Array) -> Array:
            return block(x, *arguments)

        return jax.checkpoint(run)(x) if self.rematerialise else run(x)


class Linear(nnx.Module):
    float32_results = False

    def __init__(self, inputs: int, outputs: int, dtype: DTypeLike, init: Init, zero: bool = False) -> None:
        deviation = 0.0 if zero else inputs**-0.5
        self.kernel = nnx.Param(init((inputs, outputs), deviation))
        self.bias = nnx.Param(np.zeros(outputs, np.float32))
        self.dtype = dtype

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        flat, kernel = x.reshape(-1, x.shape[-1]).astype(self.dtype), self.kernel[...].astype(self.dtype)
        result = jnp.float32 if self.float32_results else self.dtype
        product = (
            jnp.matmul(flat, kernel, preferred_element_type=result) + self.bias[...].astype(result)[None]
        )
        return product.reshape(*x.shape[:-1], -1)


def round_products_only(module: nnx.Module) -> None:
    """For inference in bfloat16 on a CPU. Its products give float32, and it has no other such arithmetic."""
    for _, layer in nnx.iter_graph(module):
        if isinstance(layer, Linear):
            layer.float32_results, layer.kernel = (
                True,
                nnx.Param(layer.kernel.get_value().astype(layer.dtype)),
            )


class Mlp(nnx.Module):
    def __init__(
        self,
        inputs: int,
        hidden: int,
        outputs: int,
        dtype: DTypeLike,
        init: Init,
        exact_gelu: bool = False,
        zero: bool = False,
    ) -> None:
        self.up = Linear(inputs, hidden, dtype, init)
        self.down = Linear(hidden, outputs, dtype, init, zero)
        self.exact_gelu = exact_gelu

    def __call__(
        self, x: Float[Array, "*batch inputs"], drop: Drop = unchanged
    ) -> Float[Array, "*batch outputs"]:
        hidden = self.up(x)
        if self.exact_gelu:
            # jax.nn.gelu's exact form goes through erfc, which is far slower than erf on a CPU.
            return self.down(drop(0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5))))
        return self.down(drop(jax.nn.gelu(hidden, approximate=True)))


def positions(shape: tuple[int, ...], init: Init) -> nnx.Param:
    return nnx.Param(init(shape, 0.2))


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
    return jnp.where(_hashed_bits(key, x.shape) >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def quick_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Nearly normal noise for augmentation: the sum of a hash's four bytes."""
    bits = _hashed_bits(key, shape)
    total = sum((bits >> shift) & 0xFF for shift in (0, 8, 16, 24))
    return (jnp.asarray(total, jnp.float32) - 4 * 127.5) / (4 * (256**2 - 1) / 12) ** 0.5


def _hashed_bits(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser of each place, keyed twice. Threefry takes ten times the work, unfused."""
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    bits = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + first
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + second
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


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
