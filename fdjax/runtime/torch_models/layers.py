"""The layers, and the store of tensors that they draw from.

None is a torch.nn.Module, whose random initialisation would advance the policy's generator.
"""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Float, Int

NORM_EPSILON = 1e-6

# torch's own product rearranges the weights at every call, which for one frame takes as long as the product.
_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_WORTH_PACKING, _USUAL_TOKENS = 2**17, 64

KeyValues: TypeAlias = (
    'tuple[Float[Tensor, "batch head token depth"], Float[Tensor, "batch head token depth"]]'
)
"""Keys and values."""


class Weights:
    """Hands out each tensor once, so that a missing one and an unused one are both errors."""

    def __init__(self, tensors: Mapping[str, np.ndarray], device: torch.device) -> None:
        self._left, self.device = dict(tensors), device

    def take(self, name: str) -> Tensor:
        if name not in self._left:
            raise UserError(f"The weights lack {name}, which the runtime needs. Export the run again.")
        return self.constant(self._left.pop(name))

    def take_all(self) -> dict[str, Tensor]:
        return {name: self.take(name) for name in list(self._left)}

    def constant(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def check_spent(self) -> None:
        if self._left:
            raise UserError(f"The runtime has no use for the tensor {min(self._left)}. Export the run again.")


class Linear:
    def __init__(self, weights: Weights, *names: str) -> None:
        """Several layers with one input run as one."""
        self.kernel = torch.cat([weights.take(f"{name}.kernel") for name in names], dim=1).T
        self.bias = torch.cat([weights.take(f"{name}.bias") for name in names])
        self._packed = self.kernel.numel() >= _WORTH_PACKING and weights.device.type == "cpu" and _ONEDNN
        if self._packed:
            self.kernel = torch.ops.mkldnn._reorder_linear_weight(self.kernel.contiguous(), _USUAL_TOKENS)

    def __call__(self, x: Float[Tensor, "*batch inputs"]) -> Float[Tensor, "*batch outputs"]:
        if self._packed:
            rows = x.reshape(-1, x.shape[-1]).contiguous()
            product = torch.ops.mkldnn._linear_pointwise(rows, self.kernel, self.bias, "none", [], "")
            return product.view(*x.shape[:-1], -1)
        return functional.linear(x, self.kernel, self.bias)


class Mlp:
    def __init__(self, weights: Weights, name: str, gelu: Literal["tanh", "none"] = "tanh") -> None:
        self.up, self.down, self.gelu = Linear(weights, f"{name}.up"), Linear(weights, f"{name}.down"), gelu

    def __call__(self, x: Float[Tensor, "*batch inputs"]) -> Float[Tensor, "*batch outputs"]:
        return self.down(functional.gelu(self.up(x), approximate=self.gelu))


class SelfAttention:
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        self.project = Linear(weights, f"{name}.query", f"{name}.key", f"{name}.value")
        self.out, self.gain, self.heads = Linear(weights, f"{name}.out"), weights.take(f"{name}.gain"), heads

    def __call__(self, x: Float[Tensor, "batch token width"]) -> Float[Tensor, "batch token width"]:
        parts = split_heads(self.project(x), 3, self.heads)
        queries, keys = rms_norm(parts[:2]).unbind()
        return self.out(attend(queries, keys * self.gain, parts[2]))


class CrossAttention:
    def __init__(self, weights: Weights, name: str, heads: int) -> None:
        self.query = Linear(weights, f"{name}.query")
        self.project = Linear(weights, f"{name}.key", f"{name}.value")
        self.out, self.gain, self.heads = Linear(weights, f"{name}.out"), weights.take(f"{name}.gain"), heads

    def remember(self, x: Float[Tensor, "1 other width"]) -> KeyValues:
        keys, values = split_heads(self.project(x), 2, self.heads).unbind()
        return rms_norm(keys) * self.gain, values

    def __call__(
        self, x: Float[Tensor, "frame patch width"], memory: KeyValues
    ) -> Float[Tensor, "frame patch width"]:
        queries = split_heads(self.query(x).view(1, -1, x.shape[-1]), 1, self.heads)[0]
        return self.out(attend(rms_norm(queries), *memory)).view(x.shape)


def split_heads(
    x: Float[Tensor, "batch token value"], parts: int, heads: int
) -> Float[Tensor, "parts batch heads token depth"]:
    return x.view(*x.shape[:2], parts, heads, -1).permute(2, 0, 3, 1, 4)


def attend(
    queries: Float[Tensor, "batch head token depth"],
    keys: Float[Tensor, "batch head other depth"],
    values: Float[Tensor, "batch head other depth"],
) -> Float[Tensor, "batch token width"]:
    return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def rms_norm(x: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
    return functional.rms_norm(x, [x.shape[-1]], eps=NORM_EPSILON)


def layer_norm(
    x: Float[Tensor, "*batch width"],
    shift: Float[Tensor, "width"] | None = None,
    scale: Float[Tensor, "width"] | None = None,
    epsilon: float = NORM_EPSILON,
) -> Float[Tensor, "*batch width"]:
    return functional.layer_norm(x, x.shape[-1:], scale, shift, epsilon)


def neighbours(rows: int, columns: int, device: torch.device) -> Int[Tensor, "rows*columns 9"]:
    """The places of each patch and its eight neighbours; edges repeat."""
    padded = np.pad(np.arange(rows * columns).reshape(rows, columns), 1, mode="edge")
    shifted = [padded[i : i + rows, j : j + columns].ravel() for i in range(3) for j in range(3)]
    return torch.tensor(np.stack(shifted, axis=1), device=device)
