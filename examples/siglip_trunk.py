"""SigLIP's vision tower as the trunk, for SigLIP 2's checkpoints of a fixed resolution and 16-pixel patches.

    fdjax train DEMOS --out RUN --plugin examples/siglip_trunk.py --trunk.kind siglip_trunk:Siglip \\
        --trunk.weights google/siglip2-base-patch16-224 --trunk.image_size 128 --trunk.blocks 4
"""

import json

import jax
import jax.numpy as jnp
from flax import nnx
from safetensors import safe_open

import fdjax


class Siglip(fdjax.Trunk):
    patch_size, pixel_mean, pixel_std = 16, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
    torch_model = "siglip_trunk_torch:Siglip"  # Only `fdjax export` needs it.

    @classmethod
    def pretrained(cls, settings, fetch):
        vision = json.loads(fetch("config.json").read_text()).get("vision_config")
        if vision is None or max(settings.blocks) > vision.get("num_hidden_layers", 12):
            raise fdjax.UserError(f"{settings.weights} is no SigLIP with the blocks {settings.blocks}.")
        wanted = ("embeddings.", *(f"encoder.layers.{index}." for index in range(max(settings.blocks))))
        with safe_open(fetch("model.safetensors"), framework="numpy") as file:
            names = {name.removeprefix("vision_model."): name for name in list(file.keys())}
            tensors = {
                short: file.get_tensor(name) for short, name in names.items() if short.startswith(wanted)
            }
        positions, grid = tensors.pop("embeddings.position_embedding.weight"), settings.image_size // 16
        square = positions.reshape(round(len(positions) ** 0.5), -1, positions.shape[1])
        tensors["positions"] = jax.image.resize(square, (grid, grid, square.shape[2]), "cubic")
        return {"heads": vision.get("num_attention_heads", 12), "blocks": settings.blocks}, tensors

    def __init__(self, config, tensors, dtype):
        self.heads, self.blocks, self.dtype = config["heads"], tuple(config["blocks"]), dtype
        self.weights = nnx.Dict({name: nnx.Param(tensor) for name, tensor in tensors.items()})

    def __call__(self, pixels):
        batch, grid = len(pixels), pixels.shape[1] // 16
        patches = pixels.reshape(batch, grid, 16, grid, 16, 3).transpose(0, 1, 3, 5, 2, 4)
        x = self.linear("embeddings.patch_embedding", patches.reshape(batch, grid**2, -1))
        x, outputs = x + self.weights["positions"][...].reshape(1, grid**2, -1), []
        for layer in (f"encoder.layers.{index}" for index in range(max(self.blocks))):
            normed = self.norm(f"{layer}.layer_norm1", x)
            parts = (self.linear(f"{layer}.self_attn.{part}_proj", normed) for part in "qkv")
            mixed = jax.nn.dot_product_attention(*(p.reshape(batch, grid**2, self.heads, -1) for p in parts))
            x = x + self.linear(f"{layer}.self_attn.out_proj", mixed.reshape(x.shape))
            hidden = self.linear(f"{layer}.mlp.fc1", self.norm(f"{layer}.layer_norm2", x))
            x = x + self.linear(f"{layer}.mlp.fc2", jax.nn.gelu(hidden))
            outputs.append(x.reshape(batch, grid, grid, -1))
        return jnp.concatenate([outputs[number - 1] for number in self.blocks], axis=-1)

    def linear(self, name, x):
        kernel, bias = (self.weights[f"{name}.{part}"][...] for part in ("weight", "bias"))
        return x.astype(self.dtype) @ kernel.reshape(len(bias), -1).T.astype(self.dtype) + bias[None, None]

    def norm(self, name, x):
        scale, shift = (self.weights[f"{name}.{part}"][...][None, None] for part in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=1e-6, algorithm="stable") * scale + shift
