"""The beta-VAE that squeezes each patch's features into a few channels."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Float16, Key

from fdjax.config.settings import VaeSettings
from fdjax.nn.layers import Deep, Linear, Mlp, layer_norm
from fdjax.nn.weights import Init

Features = Float16[Array, "batch rows columns feature"]
Latents = Float[Array, "batch rows columns channel"]

DEVIATION_FLOOR = 0.02


def unit_features(features: Float[Array, "batch rows columns feature"]) -> Features:
    """Unit length per patch, in half precision: the same numbers whether or not they pass through a disk."""
    norm = jnp.linalg.norm(features, axis=-1, keepdims=True)
    return (features / jnp.maximum(norm, 1e-12)).astype(jnp.float16)


class ConvNextBlock(nnx.Module):
    def __init__(self, settings: VaeSettings, dtype: DTypeLike, init: Init) -> None:
        side, width = settings.kernel, settings.width
        kernel = init((side, side, 1, width), 0.02)
        kernel[(side - 1) // 2, (side - 1) // 2] += 1
        self.depthwise = nnx.Param(kernel)
        self.mlp = Mlp(width, 4 * width, width, dtype, init)
        self.gain = nnx.Param(np.full((1, 1, 1, width), settings.layer_scale, np.float32))

    def __call__(
        self, x: Float[Array, "batch rows columns width"]
    ) -> Float[Array, "batch rows columns width"]:
        kernel = self.depthwise[...].astype(x.dtype)
        mixed = jax.lax.platform_dependent(x, kernel, cpu=_shifted_sum, default=_grouped_convolution)
        return x + self.gain[...].astype(x.dtype) * self.mlp(layer_norm(mixed))


class ConvNext(Deep):
    def __init__(
        self, inputs: int, outputs: int, settings: VaeSettings, dtype: DTypeLike, init: Init
    ) -> None:
        self.stem = Linear(inputs, settings.width, dtype, init)
        self.blocks = nnx.List([ConvNextBlock(settings, dtype, init) for _ in range(settings.depth)])
        self.head = Linear(settings.width, outputs, dtype, init)

    def __call__(
        self, x: Float[Array, "batch rows columns inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        x = self.stem(x)
        for block in self.blocks:
            x = self.through(block, x)
        return self.head(x).astype(jnp.float32)


class Vae(nnx.Module):
    training_only = r"decoder\."

    def __init__(
        self, features: tuple[int, int, int], settings: VaeSettings, dtype: DTypeLike, init: Init
    ) -> None:
        """`features` is the rows, columns and depth of one frame's."""
        self.encoder = ConvNext(features[-1], 2 * settings.channels, settings, dtype, init)
        self.decoder = ConvNext(settings.channels, features[-1], settings, dtype, init)
        # The networks see (features - centre) / unit. These values suit features of unit length.
        self.centre = nnx.Variable(np.zeros((1, *features), np.float32))
        self.unit = nnx.Variable(np.full((1, 1, 1, 1), features[-1] ** -0.5, np.float32))
        self.mean = nnx.Variable(np.zeros((1, 1, 1, settings.channels), np.float32))
        self.deviation = nnx.Variable(np.ones((1, 1, 1, settings.channels), np.float32))
        self.settings = settings

    def __call__(self, features: Features) -> Latents:
        """The posterior mean, standardised per channel."""
        latents = self._posterior(self._normalised(features))[0]
        return ((_smoothed(latents) if self.settings.smooth else latents) - self.mean[...]) / self.deviation[
            ...
        ]

    def loss(self, features: Features, keys: Key[Array, "batch"], axis: str) -> Float[Array, ""]:
        """Squared error and KL are summed within a patch and averaged over patches.

        The channels' shares of the variance are taken over the devices on `axis` together.
        """
        normalised = self._normalised(features)
        mean, log_variance = self._posterior(normalised)
        noise = jax.vmap(lambda key: jax.random.normal(key, mean.shape[1:]))(keys)
        # The mean over normalised elements is the sum over those of a vector of unit length.
        error = jnp.square(self.decoder(mean + jnp.exp(log_variance / 2) * noise) - normalised).mean()
        kl = 0.5 * (jnp.square(mean) + jnp.exp(log_variance) - 1 - log_variance).sum(axis=-1).mean()
        centre = jax.lax.pmean(mean.mean(axis=(0, 1, 2), keepdims=True), axis)
        variance = jax.lax.pmean(jnp.square(mean - centre).mean(axis=(0, 1, 2)), axis)
        return error + self.settings.kl_weight * kl + self.settings.usage_weight * usage_penalty(variance)

    def _normalised(self, features: Features) -> Float[Array, "batch rows columns feature"]:
        return (features.astype(jnp.float32) - self.centre[...]) / self.unit[...]

    def _posterior(self, normalised: Float[Array, "batch rows columns feature"]) -> tuple[Latents, Latents]:
        mean, log_variance = jnp.split(self.encoder(normalised), 2, axis=-1)
        return mean, jnp.clip(log_variance, -20, 10)


def _smoothed(latents: Latents) -> Latents:
    """A 3x3 binomial blur.

    An edge that slides from one patch into the next changes the two in opposite ways.
    """
    padded = jnp.pad(latents, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 16


def usage_penalty(variance: Float[Array, "channel"]) -> Float[Array, ""]:
    """Zero when all channels carry the same variance."""
    count = len(variance)
    share = (variance + 1e-8) / (variance + 1e-8).sum()
    return (share * jnp.log(count * share)).sum() + count * jnp.square(jax.nn.relu(0.5 / count - share)).sum()


def _grouped_convolution(
    x: Float[Array, "batch rows columns width"], kernel: Float[Array, "side side 1 width"]
) -> Float[Array, "batch rows columns width"]:
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"), feature_group_count=x.shape[-1]
    )


def _shifted_sum(
    x: Float[Array, "batch rows columns width"], kernel: Float[Array, "side side 1 width"]
) -> Float[Array, "batch rows columns width"]:
    """The same convolution. XLA's CPU backend has no fast gradient for the grouped form."""
    side, (_, rows, columns, _) = len(kernel), x.shape
    margin = ((side - 1) // 2, side // 2)
    padded = jnp.pad(x, ((0, 0), margin, margin, (0, 0)))
    terms = [
        padded[:, i : i + rows, j : j + columns] * kernel[None, None, i, j]
        for i in range(side)
        for j in range(side)
    ]
    return sum(terms[1:], terms[0])
