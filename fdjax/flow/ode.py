"""Moving along the flow with diffrax."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fdjax.config.compute import Solver
from fdjax.flow.matching import Velocity


class Kutta38(diffrax.AbstractERK):
    """Kutta's 3/8 rule, which torchdiffeq calls rk4. It has no error estimate: for fixed steps only."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([1 / 3]), np.array([-1 / 3, 1.0]), np.array([1.0, -1.0, 1.0])),
        b_sol=np.array([1 / 8, 3 / 8, 3 / 8, 1 / 8]),
        b_error=np.zeros(4),
        c=np.array([1 / 3, 2 / 3, 1.0]),
    )
    interpolation_cls: ClassVar[Callable[..., Any]] = diffrax.ThirdOrderHermitePolynomialInterpolation.from_k

    def order(self, terms: object) -> int:
        return 4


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
    # The grid is fixed: an adaptive step would make a score depend on its batch mates and void calibration.
    # diffrax counts whole steps here. Its StepTo checks a grid by calling back to the host, and such a
    # program cannot be kept in the compilation cache.
    size = (t1 - t0) / steps
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda step, point, _: size * velocity(point, jnp.float32(t0 + size * step))),
        _solver(solver),
        t0=0.0,
        t1=float(steps),
        dt0=1.0,
        y0=start,
        max_steps=steps,
        adjoint=diffrax.ForwardMode(),
        throw=False,
    )
    return solution.ys[0]


def _solver(name: Literal["euler", "midpoint", "heun", "kutta38"]) -> diffrax.AbstractSolver:
    match name:
        case "euler":
            return diffrax.Euler()
        case "midpoint":
            return diffrax.Midpoint()
        case "heun":
            return diffrax.Heun()
        case "kutta38":
            return Kutta38()
