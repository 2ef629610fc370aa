"""Moving along the flow."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from fdjax.config.compute import Solver
from fdjax.flow.matching import Velocity


def to_noise(
    velocity: Velocity, data: Float[Array, "*shape"], solver: Solver, steps: int
) -> Float[Array, "*shape"]:
    """Inverse transport: the noise that the flow would have turned into `data`."""
    return _integrate(velocity, data, 1.0, 0.0, solver, steps)


def to_data(
    velocity: Velocity, noise: Float[Array, "*shape"], solver: Solver, steps: int
) -> Float[Array, "*shape"]:
    return _integrate(velocity, noise, 0.0, 1.0, solver, steps)


def _integrate(
    velocity: Velocity, start: Float[Array, "*shape"], t0: float, t1: float, solver: Solver, steps: int
) -> Float[Array, "*shape"]:
    if solver == "halfway":
        # The other end is 0 on average, so the straight path's middle is near half of this end.
        return start + (t1 - t0) * velocity(start / 2, jnp.float32(0.5))
    from fdjax.flow.runge_kutta import integrate  # diffrax is slow to import, and cached scores need none.

    return integrate(velocity, start, t0, t1, solver, steps)
