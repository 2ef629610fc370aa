"""A transformers DINOv2 checkpoint as the weights of `Dinov2`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from fdjax.config.settings import TrunkSettings
from fdjax.encoders.dinov2 import PATCH, TrunkShape
from fdjax.errors import UserError


def trunk_shape(config: Mapping[str, Any], settings: TrunkSettings) -> TrunkShape:
    """From the checkpoint's config.json."""
    plain = (
        config.get("hidden_act") == "gelu" and config.get("patch_size") == PATCH and config.get("qkv_bias")
    )
    if (
        config.get("model_type") not in ("dinov2", "dinov2_with_registers")
        or config.get("use_swiglu_ffn")
        or not plain
    ):
        raise UserError(
            f"{settings.weights} is not DINOv2 small, base or large. Set --trunk.weights to one of them."
        )
    if max(settings.blocks) > config["num_hidden_layers"]:
        raise UserError(f"{settings.weights} has {config['num_hidden_layers']} blocks. Lower --trunk.blocks.")
    return TrunkShape(
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        mlp=int(config["hidden_size"] * config["mlp_ratio"]),
        registers=config.get("num_register_tokens", 0),
        epsilon=config["layer_norm_eps"],
        image_size=settings.image_size,
        blocks=settings.blocks,
        final_norm=settings.final_norm,
    )


def convert(tensor: Callable[[str], np.ndarray], shape: TrunkShape, antialias: bool) -> dict[str, np.ndarray]:
    """`antialias` is how transformers resizes the positions of the models with registers only."""

    def read(name: str) -> np.ndarray:
        return tensor(name).astype(np.float64)

    positions = read("embeddings.position_embeddings")[0]
    side = round((len(positions) - 1) ** 0.5)
    resize = _bicubic(side, shape.grid, antialias)
    resized = np.einsum(
        "ai,bj,ijd->abd", resize, resize, positions[1:].reshape(side, side, -1), optimize=True
    )
    registers = [read("embeddings.register_tokens")] if shape.registers else []
    projection = "embeddings.patch_embeddings.projection"
    weights = {
        "positions": resized.reshape(1, -1, shape.width),
        "prefix": np.concatenate([read("embeddings.cls_token") + positions[0], *registers], axis=1),
        "patches.kernel": read(f"{projection}.weight").transpose(2, 3, 1, 0).reshape(-1, shape.width),
        "patches.bias": read(f"{projection}.bias"),
    }
    if shape.final_norm:
        weights["norm"] = np.stack([read("layernorm.weight"), read("layernorm.bias")])[:, None, None]
    for index in range(max(shape.blocks)):
        layer = f"encoder.layer.{index}"
        for name, sources, norm, scale in (
            ("qkv", [f"attention.attention.{part}" for part in ("query", "key", "value")], "norm1", None),
            ("out", ["attention.output.dense"], None, "layer_scale1"),
            ("mlp.up", ["mlp.fc1"], "norm2", None),
            ("mlp.down", ["mlp.fc2"], None, "layer_scale2"),
        ):
            kernel = np.concatenate([read(f"{layer}.{source}.weight") for source in sources]).T
            bias = np.concatenate([read(f"{layer}.{source}.bias") for source in sources])
            if norm:
                bias = bias + read(f"{layer}.{norm}.bias") @ kernel
                kernel = read(f"{layer}.{norm}.weight")[:, None] * kernel
            gain = read(f"{layer}.{scale}.lambda1") if scale else 1.0
            weights[f"blocks.{index}.{name}.kernel"] = (kernel * gain).astype(np.float32)
            weights[f"blocks.{index}.{name}.bias"] = bias * gain
    return {name: np.ascontiguousarray(value, np.float32) for name, value in weights.items()}


def _bicubic(length: int, size: int, antialias: bool) -> Float[np.ndarray, "size length"]:
    """torch's bicubic resize as a matrix. Its two modes differ in the kernel and at the edges as well."""
    a, stretch = (-0.5, max(length / size, 1.0)) if antialias else (-0.75, 1.0)
    sources = np.arange(length) if antialias else np.arange(-2, length + 2)
    x = np.abs((np.arange(size)[:, None] + 0.5) * length / size - 0.5 - sources) / stretch
    near, far = ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    taps = np.select([x < 1, x < 2], [near, far])
    return (taps / taps.sum(axis=1, keepdims=True)) @ np.eye(length)[np.clip(sources, 0, length - 1)]
