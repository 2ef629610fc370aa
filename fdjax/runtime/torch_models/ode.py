"""Explicit Runge-Kutta steps on a fixed grid."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from jaxtyping import Float

# For each stage, the weights of the earlier stages' slopes; last, the weights of the step itself.
_TABLEAUS: dict[str, tuple[tuple[float, ...], ...]] = {
    "euler": ((), (1,)),
    "midpoint": ((), (1 / 2,), (0, 1)),
    "heun": ((), (1,), (1 / 2, 1 / 2)),
    "kutta38": ((), (1 / 3,), (-1 / 3, 1), (1, -1, 1), (1 / 8, 3 / 8, 3 / 8, 1 / 8)),
}


def integrate(
    velocity: Callable[[Float[Tensor, "*shape"], float], Float[Tensor, "*shape"]],
    point: Float[Tensor, "*shape"],
    start: float,
    stop: float,
    solver: str,
    steps: int,
) -> Float[Tensor, "*shape"]:
    if solver == "halfway":
        return torch.add(point, velocity(point / 2, 0.5), alpha=stop - start)
    *stages, last = _TABLEAUS[solver]
    size = (stop - start) / steps

    def moved(origin: Tensor, weights: tuple[float, ...], slopes: list[Tensor]) -> Tensor:
        for weight, slope in zip(weights, slopes, strict=True):
            origin = torch.add(origin, slope, alpha=size * weight)
        return origin

    for step in range(steps):
        slopes: list[Tensor] = []
        for weights in stages:
            slopes.append(velocity(moved(point, weights, slopes), start + size * (step + sum(weights))))
        point = moved(point, last, slopes)
    return point
