"""Runge-Kutta steps on a fixed grid, with diffrax."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import diffrax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from fdjax.flow.matching import Velocity

Method = Literal["euler", "midpoint", "heun", "kutta38"]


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


def integrate(
    velocity: Velocity, start: Float[Array, "*shape"], t0: float, t1: float, solver: Method, steps: int
) -> Float[Array, "*shape"]:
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


def _solver(name: Method) -> diffrax.AbstractSolver:
    match name:
        case "euler":
            return diffrax.Euler()
        case "midpoint":
            return diffrax.Midpoint()
        case "heun":
            return diffrax.Heun()
        case "kutta38":
            return Kutta38()
