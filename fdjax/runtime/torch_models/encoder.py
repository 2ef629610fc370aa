"""Pixels to latents: DINOv2, then the VAE's encoder."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..bundle.manifest import Architecture, TrunkSpec
from ..plugins import import_named, is_outside
from .layers import Linear, Mlp, Weights, attend, layer_norm, neighbours, split_heads

if TYPE_CHECKING:
    from jaxtyping import Float, UInt8


class Dinov2:
    def __init__(self, weights: Weights, config: Mapping[str, Any]) -> None:
        self.heads, self.epsilon, self.tapped = config["heads"], config["epsilon"], config["blocks"]
        self.patches = Linear(weights, "patches")
        self.positions, self.prefix = weights.take("positions"), weights.take("prefix")
        self.norm = weights.take("norm").flatten(1) if config.get("final_norm") else None
        self.blocks = [
            (
                Linear(weights, f"{name}.qkv"),
                Linear(weights, f"{name}.out"),
                Mlp(weights, f"{name}.mlp", "none"),
            )
            for name in (f"blocks.{index}" for index in range(max(self.tapped)))
        ]

    def __call__(
        self, pixels: Float[Tensor, "batch size size 3"]
    ) -> Float[Tensor, "batch grid grid feature"]:
        batch, grid, epsilon = len(pixels), math.isqrt(self.positions.shape[1]), self.epsilon
        side = pixels.shape[1] // grid
        patches = pixels.view(batch, grid, side, grid, -1).transpose(2, 3).reshape(batch, grid**2, -1)
        x = torch.cat([self.prefix.expand(batch, -1, -1), self.patches(patches) + self.positions], dim=1)
        outputs = []
        for project, out, mlp in self.blocks:
            x = x + out(attend(*split_heads(project(layer_norm(x, epsilon=epsilon)), 3, self.heads)))
            x = x + mlp(layer_norm(x, epsilon=epsilon))
            outputs.append(x[:, -(grid**2) :])
        tapped = [outputs[number - 1] for number in self.tapped]
        if self.norm is not None:
            tapped = [layer_norm(tokens, self.norm[1], self.norm[0], epsilon) for tokens in tapped]
        return torch.cat(tapped, dim=-1).view(batch, grid, grid, -1)


class TrunkModel:
    """Any trunk, from prepared images."""

    def __init__(self, weights: Weights, spec: TrunkSpec) -> None:
        self.mean, self.std = (weights.constant(np.array(x)) for x in (spec.pixel_mean, spec.pixel_std))
        build = import_named(spec.torch_model) if is_outside(spec.torch_model) else Dinov2
        self.network = build(weights, spec.config)

    def __call__(
        self, images: UInt8[Tensor, "batch size size 3"]
    ) -> Float[Tensor, "batch grid grid feature"]:
        return self.network((images.float() / 255 - self.mean) / self.std)


class ConvNextBlock:
    def __init__(self, weights: Weights, name: str) -> None:
        self.depthwise = weights.take(f"{name}.depthwise").permute(3, 2, 0, 1).contiguous()
        self.mlp, self.gain = Mlp(weights, f"{name}.mlp"), weights.take(f"{name}.gain")

    def __call__(
        self, x: Float[Tensor, "batch rows columns width"]
    ) -> Float[Tensor, "batch rows columns width"]:
        side = self.depthwise.shape[-1]
        padded = functional.pad(x, (0, 0, *((side - 1) // 2, side // 2) * 2)).permute(0, 3, 1, 2)
        mixed = functional.conv2d(padded, self.depthwise, groups=x.shape[-1]).permute(0, 2, 3, 1)
        return torch.addcmul(x, self.gain, self.mlp(layer_norm(mixed)))


class VaeEncoder:
    def __init__(self, weights: Weights, shape: Architecture) -> None:
        self.centre, self.unit, self.mean, self.deviation = map(
            weights.take, ("centre", "unit", "mean", "deviation")
        )
        self.stem, self.head = Linear(weights, "encoder.stem"), Linear(weights, "encoder.head")
        self.blocks = [ConvNextBlock(weights, f"encoder.blocks.{index}") for index in range(shape.vae_depth)]
        self.around = neighbours(*shape.features[:2], weights.device) if shape.smooth else None
        self.blur = weights.constant(np.outer([1, 2, 1], [1, 2, 1]).reshape(9, 1) / 16)

    def __call__(
        self, features: Float[Tensor, "batch rows columns feature"]
    ) -> Float[Tensor, "batch rows columns channel"]:
        """The standardised posterior mean. The features pass through half precision, as they do offline."""
        x = self.stem((functional.normalize(features, dim=-1).half().float() - self.centre) / self.unit)
        for block in self.blocks:
            x = block(x)
        latents = self.head(x).chunk(2, dim=-1)[0]
        if self.around is not None:
            latents = (latents.flatten(1, 2)[:, self.around] * self.blur).sum(dim=2).view(latents.shape)
        return (latents - self.mean) / self.deviation
