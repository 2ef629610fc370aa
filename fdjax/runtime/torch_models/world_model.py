"""A window to each patch's surprise."""

from __future__ import annotations

from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..bundle.manifest import Architecture
from .branches import Actions, FastBranch, Frame, PublishedBranch, Vector, View
from .layers import Linear, Mlp, SelfAttention, Weights, layer_norm
from .ode import integrate

if TYPE_CHECKING:
    from jaxtyping import Float

_FREQUENCIES = np.geomspace(1.0, 100.0, 16)


class ActionEncoder:
    def __init__(self, weights: Weights, name: str, shape: Architecture) -> None:
        self.stem, self.positions = Linear(weights, f"{name}.stem"), weights.take(f"{name}.positions")
        self.layers = [
            (
                SelfAttention(weights, f"{name}.encoder.attentions.{index}", shape.heads),
                Mlp(weights, f"{name}.encoder.mlps.{index}"),
            )
            for index in range(shape.action_depth)
        ]

    def __call__(self, actions: Float[Tensor, "horizon feature"]) -> Actions:
        x = (self.stem(actions) + self.positions)[None]
        for attention, mlp in self.layers:
            x = x + attention(layer_norm(x))
            x = x + mlp(layer_norm(x))
        return x


class WorldModel:
    def __init__(self, weights: Weights, shape: Architecture) -> None:
        self.shape = shape
        self.actions, self.pool = ActionEncoder(weights, "model.actions", shape), Mlp(weights, "model.pool")
        branch = FastBranch if shape.layout == "fast" else PublishedBranch
        self.branches = [branch(weights, f"model.branches.{index}", shape) for index in range(shape.cameras)]
        embed = Mlp(weights, "model.time")

        @cache
        def embedded(time: float) -> Vector:
            """The solver visits the same few times in every window."""
            angles = time * _FREQUENCIES
            return embed(weights.constant(np.concatenate([np.sin(angles), np.cos(angles)])))

        self.time = embedded

    def __call__(
        self,
        history: Float[Tensor, "camera history rows columns channel"],
        actions: Float[Tensor, "horizon feature"],
        target: Float[Tensor, "camera rows columns channel"],
    ) -> tuple[Float[Tensor, "camera rows columns"], Float[Tensor, "camera"]]:
        """The surprise, and the mean log of the standard deviation that the forecast allowed."""
        tokens, shape = self.actions(actions), self.shape
        pooled = self.pool(tokens[0].mean(dim=0) if shape.modulation else torch.ones_like(tokens[0, 0]))
        errors, log_stds = [], []
        for camera, branch in enumerate(self.branches):
            view = branch.view(history[camera].flatten(1, 2), tokens, pooled)
            missed = (target[camera].flatten(0, 1) - view.mean) / view.spread
            velocity = partial(self._velocity, branch, view, pooled)
            if shape.readout == "forward":
                guess = integrate(velocity, torch.zeros_like(missed), 0.0, 1.0, shape.solver, shape.steps)
                errors.append((guess - missed) * view.spread)
                log_stds.append(missed.new_zeros(()))
            else:
                errors.append(integrate(velocity, missed, 1.0, 0.0, shape.solver, shape.steps))
                log_stds.append(view.spread.log().mean())
        return torch.stack(errors).square().sum(dim=-1).view(target.shape[:3]), torch.stack(log_stds)

    def _velocity(
        self, branch: FastBranch | PublishedBranch, view: View, pooled: Vector, point: Frame, time: float
    ) -> Frame:
        return branch.velocity(view, point, time, self.time(time) + pooled)
