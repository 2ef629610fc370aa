"""The straight probability path and its loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Velocity = Callable[[Float[Array, "*shape"], Float[Array, ""]], Float[Array, "*shape"]]
"""The velocity at a point and a flow time."""


def flow_time(key: PRNGKeyArray) -> Float[Array, ""]:
    """The one that the loss draws with this key."""
    return jax.random.uniform(jax.random.split(key)[1])


def flow_matching_loss(
    velocity: Velocity, data: Float[Array, "*shape"], key: PRNGKeyArray
) -> Float[Array, ""]:
    """The mean squared error of the velocity at one random point between noise and one example."""
    noise, time = jax.random.normal(jax.random.split(key)[0], data.shape, data.dtype), flow_time(key)
    return jnp.mean(jnp.square(velocity((1 - time) * noise + time * data, time) - (data - noise)))
