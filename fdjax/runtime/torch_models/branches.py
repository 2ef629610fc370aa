"""One camera's network in each token layout, and their blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from ..bundle.manifest import Architecture
from .layers import CrossAttention, KeyValues, Linear, Mlp, SelfAttention, Weights, layer_norm, neighbours

if TYPE_CHECKING:
    from jaxtyping import Float

Tokens: TypeAlias = 'Float[Tensor, "frame patch width"]'
Frame: TypeAlias = 'Float[Tensor, "patch channel"]'
History: TypeAlias = 'Float[Tensor, "history patch channel"]'
Actions: TypeAlias = 'Float[Tensor, "1 horizon width"]'
Vector: TypeAlias = 'Float[Tensor, "width"]'

_LEAST_SPREAD = 0.03


class Block:
    def __init__(self, weights: Weights, name: str, shape: Architecture, actions: bool) -> None:
        published, heads = shape.layout != "fast", shape.heads
        self.over_time = SelfAttention(weights, f"{name}.over_time", heads) if published else None
        self.over_space = SelfAttention(weights, f"{name}.over_space", heads)
        self.to_actions = CrossAttention(weights, f"{name}.to_actions", heads) if actions else None
        self.mlp, self.gates_actions = Mlp(weights, f"{name}.mlp"), shape.layout != "paper"

    def __call__(self, x: Tokens, memory: KeyValues | None, modulation: Sequence[Vector]) -> Tokens:
        """`modulation` is a shift, a scale and a gate for each of the four layers."""
        if self.over_time is not None:
            update = self.over_time(layer_norm(x, modulation[0], modulation[1]).transpose(0, 1))
            x = torch.addcmul(x, modulation[2], update.transpose(0, 1))
        x = torch.addcmul(x, modulation[5], self.over_space(layer_norm(x, modulation[3], modulation[4])))
        if self.to_actions is not None and memory is not None:
            update = self.to_actions(layer_norm(x, modulation[6], modulation[7]), memory)
            x = torch.addcmul(x, modulation[8], update) if self.gates_actions else x + update
        return torch.addcmul(x, modulation[11], self.mlp(layer_norm(x, modulation[9], modulation[10])))


class Stack:
    def __init__(self, weights: Weights, name: str, shape: Architecture, depth: int, actions: bool) -> None:
        self.modulation = (Mlp if shape.layout == "paper" else Linear)(weights, f"{name}.modulation")
        # Every scale is used as 1 + scale.
        (self.modulation.down if isinstance(self.modulation, Mlp) else self.modulation).bias.view(14, -1)[
            1::3
        ] += 1
        self.blocks = [Block(weights, f"{name}.blocks.{index}", shape, actions) for index in range(depth)]

    def remember(self, actions: Actions) -> list[KeyValues | None]:
        return [block.to_actions.remember(actions) if block.to_actions else None for block in self.blocks]

    def __call__(self, x: Tokens, memories: Sequence[KeyValues | None], condition: Vector) -> Tokens:
        modulation = self.modulation(functional.silu(condition)).view(14, -1).unbind()
        for block, memory in zip(self.blocks, memories, strict=True):
            x = block(x, memory, modulation)
        return layer_norm(x, modulation[12], modulation[13])


class View(NamedTuple):
    """All of one camera that does not depend on the flow time."""

    tokens: Tokens
    memories: list[KeyValues | None]
    mean: Frame
    spread: Frame


class PublishedBranch:
    def __init__(self, weights: Weights, name: str, shape: Architecture) -> None:
        self.stem, self.head = Linear(weights, f"{name}.stem"), Linear(weights, f"{name}.head")
        parts = torch.broadcast_tensors(
            *(weights.take(f"{name}.{axis}") for axis in ("times", "rows", "columns"))
        )
        joined = torch.cat(parts, dim=-1) if shape.layout == "paper" else parts[0] + parts[1] + parts[2]
        self.positions = joined.flatten(1, 2)
        self.flow = Stack(weights, f"{name}.flow", shape, shape.depth, shape.cross_attention)

    def view(self, history: History, actions: Actions, pooled: Vector) -> View:
        tokens, like = self.stem(history) + self.positions[:-1], history[0]
        return View(tokens, self.flow.remember(actions), torch.zeros_like(like), torch.ones_like(like))

    def velocity(self, view: View, point: Frame, time: float, condition: Vector) -> Frame:
        tokens = torch.cat([view.tokens, self.stem(point) + self.positions[-1:]])
        return self.head(self.flow(tokens, view.memories, condition)[-1])


class FastBranch:
    def __init__(self, weights: Weights, name: str, shape: Architecture) -> None:
        self.fold, self.forecast, self.stem, self.head = (
            Linear(weights, f"{name}.{part}") for part in ("fold", "forecast", "stem", "head")
        )
        self.positions = weights.take(f"{name}.positions").flatten(1, 2)
        self.past = Stack(weights, f"{name}.past", shape, shape.depth, shape.cross_attention)
        self.flow = Stack(weights, f"{name}.flow", shape, shape.flow_depth, False)
        self.around = neighbours(*shape.features[:2], weights.device).flatten()

    def view(self, history: History, actions: Actions, pooled: Vector) -> View:
        stacked = torch.cat([history[-1], *(history[:-1] - history[-1])], dim=-1)
        folded = self.fold(self._neighbourhoods(stacked)) + self.positions
        tokens = self.past(folded, self.past.remember(actions), pooled)
        change, spread = self.forecast(tokens[0]).chunk(2, dim=-1)
        spread = _LEAST_SPREAD + functional.softplus(spread)
        return View(tokens, self.flow.remember(actions), history[-1] + change, spread)

    def velocity(self, view: View, point: Frame, time: float, condition: Vector) -> Frame:
        tokens = self.flow(view.tokens + self.stem(self._neighbourhoods(point)), view.memories, condition)
        return torch.add(self.head(tokens[0]), point, alpha=(2 * time - 1) / (time**2 + (1 - time) ** 2))

    def _neighbourhoods(self, x: Frame) -> Float[Tensor, "patch 9*channel"]:
        return x.index_select(0, self.around).view(len(x), -1)
