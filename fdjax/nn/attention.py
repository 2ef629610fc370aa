"""Attention, in the form that suits each count of keys and each kind of device."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fdjax.nn.layers import Drop, Linear, Mlp, layer_norm, rms_norm, unchanged
from fdjax.nn.weights import Init

Heads = Float[Array, "*batch token head depth"]
KeyValues = Float[Array, "2 other head width"]
"""For each head and each of a few tokens: its key among zeros, and its value after the output layer."""

_FEWEST_FUSED_KEYS = 32
_DEEPEST_FUSED_HEAD = 128


class Attention(nnx.Module):
    """Multi-head attention with RMS-normalised queries and keys."""

    def __init__(self, width: int, heads: int, dtype: DTypeLike, init: Init) -> None:
        self.query = Linear(width, width, dtype, init)
        self.key = Linear(width, width, dtype, init)
        self.value = Linear(width, width, dtype, init)
        self.out = Linear(width, width, dtype, init)
        self.gain = nnx.Param(np.ones(width // heads, np.float32))
        self.heads = heads

    def __call__(
        self, x: Float[Array, "*batch token width"], drop: Drop = unchanged
    ) -> Float[Array, "*batch token width"]:
        return self.out(attend(self._queries(x), *self._keys_and_values(x), drop))

    def over_frames(
        self, x: Float[Array, "frame patch width"], asking: slice, drop: Drop = unchanged
    ) -> Float[Array, "asking patch width"]:
        """Each patch of the `asking` frames attends to the same patch of all frames."""
        queries, (keys, values) = self._queries(x[asking]), self._keys_and_values(x)
        logits = jnp.einsum("fphd,gphd->gfph", queries, keys, preferred_element_type=jnp.float32)
        weights = drop(jax.nn.softmax(logits * keys.shape[-1] ** -0.5, axis=0))
        pairs = zip(jnp.unstack(weights), jnp.unstack(values), strict=True)
        terms = [weight[..., None] * value[None] for weight, value in pairs]
        return self.out(_merged(sum(terms[1:], terms[0])))

    def remember(self, x: Float[Array, "other width"]) -> KeyValues:
        """Once per window. `recall` then needs one wide product, where plain attention needs two."""
        keys, values = self._keys_and_values(x)
        apart = _merged(keys[:, :, None] * jnp.eye(self.heads, dtype=keys.dtype)[None, :, :, None])
        out = self.out.kernel[...].astype(values.dtype).reshape(*values.shape[1:], -1)
        return jnp.stack([apart, jnp.einsum("ohd,hdw->ohw", values, out)])

    def recall(
        self, x: Float[Array, "token width"], memory: KeyValues, drop: Drop = unchanged
    ) -> Float[Array, "token width"]:
        """Attention to the remembered tokens."""
        queries, (keys, values) = self._queries(x), memory
        logits = jnp.einsum("ohw,tw->oht", keys, _merged(queries), preferred_element_type=jnp.float32)
        weights = drop(jax.nn.softmax(logits * queries.shape[-1] ** -0.5, axis=0)).astype(values.dtype)
        return jnp.einsum("oht,ohw->tw", weights, values) + self.out.bias[...].astype(values.dtype)[None]

    def _queries(self, x: Float[Array, "*batch token width"]) -> Heads:
        return rms_norm(split_heads(self.query(x), self.heads))

    def _keys_and_values(self, x: Float[Array, "*batch token width"]) -> tuple[Heads, Heads]:
        keys = rms_norm(split_heads(self.key(x), self.heads))
        gain = jnp.broadcast_to(self.gain[...].astype(keys.dtype), keys.shape)
        return keys * gain, split_heads(self.value(x), self.heads)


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


def split_heads(x: Float[Array, "*batch token width"], heads: int) -> Heads:
    return x.reshape(*x.shape[:-1], heads, -1)


def attend(
    queries: Heads, keys: Heads, values: Heads, drop: Drop = unchanged
) -> Float[Array, "*batch token width"]:
    tokens, _, depth = keys.shape[-3:]
    suited = keys.dtype == jnp.bfloat16 and tokens >= _FEWEST_FUSED_KEYS and depth <= _DEEPEST_FUSED_HEAD
    # Not lax.platform_dependent, which traces every branch: cuDNN's cannot be traced without the library.
    if suited and drop is unchanged and has_cudnn_attention():
        return _merged(_fused(queries, keys, values))
    return _merged(_plain(queries, keys, values, drop))


@cache
def has_cudnn_attention() -> bool:
    """NVIDIA's GPUs have it from Ampere on."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def _fused(queries: Heads, keys: Heads, values: Heads) -> Heads:
    """cuDNN takes head widths that divide by 8. Zeros change no product."""
    depth = queries.shape[-1]
    padded = (
        jnp.pad(part.reshape(-1, *part.shape[-3:]), ((0, 0), (0, 0), (0, 0), (0, -depth % 8)))
        for part in (queries, keys, values)
    )
    mixed = jax.nn.dot_product_attention(*padded, scale=depth**-0.5, implementation="cudnn")
    return mixed[..., :depth].reshape(queries.shape)


def _plain(queries: Heads, keys: Heads, values: Heads, drop: Drop = unchanged) -> Heads:
    queries, keys, values = (part.swapaxes(-2, -3) for part in (queries, keys, values))
    logits = jnp.einsum("...qd,...kd->...qk", queries, keys, preferred_element_type=jnp.float32)
    highest = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    weights = jnp.exp((logits - highest) * queries.shape[-1] ** -0.5)
    # Softmax's division comes after the product, where there are fewer numbers.
    mixed = jnp.einsum("...qk,...kd->...qd", drop(weights).astype(values.dtype), values)
    return (mixed / weights.sum(axis=-1, keepdims=True)).astype(values.dtype).swapaxes(-2, -3)


def _merged(heads: Heads) -> Float[Array, "*batch token width"]:
    return heads.reshape(*heads.shape[:-2], -1)
