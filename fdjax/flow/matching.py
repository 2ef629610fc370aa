"""The straight probability path and its loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Velocity = Callable[[Float[Array, "*shape"], Float[Array, ""]], Float[Array, "*shape"]]
"""The velocity at a point and a flow time."""


def flow_matching_loss(
    velocity: Velocity, data: Float[Array, "*shape"], key: PRNGKeyArray
) -> Float[Array, ""]:
    """The mean squared error of the velocity at one random point between noise and one example."""
    noise_key, time_key = jax.random.split(key)
    noise = jax.random.normal(noise_key, data.shape, data.dtype)
    time = jax.random.uniform(time_key, (), data.dtype)
    return jnp.mean(jnp.square(velocity((1 - time) * noise + time * data, time) - (data - noise)))
