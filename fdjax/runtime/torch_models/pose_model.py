"""A view and the pose model's features to their noise, with the phase and the ending."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from .layers import Linear, Mlp, Weights
from .ode import integrate

if TYPE_CHECKING:
    from jaxtyping import Float


class PoseModel:
    def __init__(self, weights: Weights) -> None:
        self.stem, self.bend, self.shear = (
            Linear(weights, "stem"),
            Mlp(weights, "bend"),
            Linear(weights, "shear"),
        )
        self.hidden, self.head = (
            (weights.take(f"{name}.bias")[:, None], weights.take(f"{name}.kernel"))
            for name in ("hidden", "head")
        )
        self.spread = torch.exp(10 * weights.take("log_spread"))

    def __call__(
        self, view: Float[Tensor, "camera rows columns channel"], features: Float[Tensor, "feature"]
    ) -> Float[Tensor, "value"]:
        x = functional.gelu(self.stem(view.flatten()), approximate="tanh").view(len(self.head[1]), 1, -1)
        x = x + functional.gelu(self.hidden[0] + x @ self.hidden[1], approximate="tanh")
        estimate = (self.head[0] + x @ self.head[1]).mean(dim=(0, 1))

        def velocity(point: Float[Tensor, "feature"], time: float) -> Float[Tensor, "feature"]:
            times = point.new_tensor([time, math.sin(3 * time), math.cos(3 * time)])
            sheared = self.shear(torch.cat([4 * time * (1 - time) * point, time * point]))
            standard = (2 * time - 1) / (time**2 + (1 - time) ** 2) * point
            return standard + sheared + self.bend(torch.cat([point, times, estimate]))

        noise = integrate(velocity, (features - estimate[:-2]) / self.spread, 1.0, 0.0, "kutta38", 1)
        return torch.cat([noise, estimate[-2:]])
