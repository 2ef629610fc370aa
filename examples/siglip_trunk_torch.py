"""The trunk of siglip_trunk.py in PyTorch, for the robot, where there is no JAX."""

import torch
from torch.nn import functional


class Siglip:
    def __init__(self, weights, config):
        self.tensors, self.heads, self.blocks = weights.take_all(), config["heads"], config["blocks"]

    def __call__(self, pixels):
        grid = functional.conv2d(pixels.permute(0, 3, 1, 2), *self.pair("embeddings.patch_embedding"), 16)
        grid = grid.permute(0, 2, 3, 1) + self.tensors["positions"]
        x, outputs = grid.flatten(1, 2), []
        for layer in (f"encoder.layers.{index}" for index in range(max(self.blocks))):
            normed = self.norm(f"{layer}.layer_norm1", x)
            parts = (self.linear(f"{layer}.self_attn.{part}_proj", normed) for part in "qkv")
            heads = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
            mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            x = x + self.linear(f"{layer}.self_attn.out_proj", mixed)
            hidden = self.linear(f"{layer}.mlp.fc1", self.norm(f"{layer}.layer_norm2", x))
            x = x + self.linear(f"{layer}.mlp.fc2", functional.gelu(hidden, approximate="tanh"))
            outputs.append(x.reshape(grid.shape))
        return torch.cat([outputs[number - 1] for number in self.blocks], dim=-1)

    def pair(self, name):
        return self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]

    def linear(self, name, x):
        return functional.linear(x, *self.pair(name))

    def norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], *self.pair(name), eps=1e-6)
