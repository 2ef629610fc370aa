"""The published recipe in idiomatic PyTorch: batched, with fused attention, and solved by torchdiffeq.

The world model's parameters have fdjax's names, so that a test can show it to be the same network.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchdiffeq import odeint
from transformers import AutoConfig, AutoModel

from fdjax.config.settings import ModelSettings, VaeSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.runtime.score.images import IMAGENET_MEAN, IMAGENET_STD

TARGET, LAST_SEEN = slice(-1, None), slice(-2, -1)


def norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], eps=1e-6)


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0) -> None:
        super().__init__()
        self.up, self.down, self.dropout = (
            nn.Linear(inputs, hidden),
            nn.Linear(hidden, outputs),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(functional.gelu(self.up(x), approximate="tanh")))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.gain, self.dropout = nn.Parameter(torch.ones(width // heads)), dropout

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        other, depth = x if other is None else other, self.gain.shape
        query, key, value = (
            part.unflatten(-1, (-1, *depth)) for part in (self.query(x), self.key(other), self.value(other))
        )
        query = functional.rms_norm(query, depth, eps=1e-6)
        key = functional.rms_norm(key, depth, self.gain.to(key.dtype), eps=1e-6)
        mixed = functional.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in (query, key, value)), dropout_p=self.dropout * self.training
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.over_time, self.over_space, self.to_actions = (
            Attention(settings.width, settings.heads, settings.dropout) for _ in range(3)
        )
        self.mlp = Mlp(settings.width, settings.mlp, settings.width, settings.dropout)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, actions: Tensor, modulation: Tensor, frames: slice) -> Tensor:
        """Gives the tokens of `frames`, and works on no others after the attention over time."""
        batch, _, patches, _ = x.shape

        def modulated(x: Tensor, layer: int) -> Tensor:
            return torch.addcmul(modulation[3 * layer], norm(x), 1 + modulation[3 * layer + 1])

        by_patch = modulated(x, 0).transpose(1, 2).flatten(0, 1)
        update = self.over_time(by_patch[:, frames], by_patch).unflatten(0, (batch, patches)).transpose(1, 2)
        x = torch.addcmul(x[:, frames], modulation[2], self.dropout(update))
        update = self.over_space(modulated(x, 1).flatten(0, 1)).unflatten(0, (batch, -1))
        x = torch.addcmul(x, modulation[5], self.dropout(update))
        x = x + self.dropout(
            self.to_actions(modulated(x, 2).flatten(1, 2), actions).unflatten(1, (-1, patches))
        )
        return torch.addcmul(x, modulation[11], self.dropout(self.mlp(modulated(x, 3))))


class WorldModel(nn.Module):
    """For one camera. Its inputs are the fields of a batch of `Window`s."""

    def __init__(self, shape: WindowShape, settings: ModelSettings) -> None:
        super().__init__()
        width, layers = settings.width, range(settings.action_depth)
        self.action_stem = nn.Linear(shape.action_features, width)
        self.action_positions = nn.Parameter(torch.randn(settings.horizon, width))
        self.attentions = nn.ModuleList(Attention(width, settings.heads) for _ in layers)
        self.mlps = nn.ModuleList(Mlp(width, settings.action_mlp, width) for _ in layers)
        self.pool, self.time = Mlp(width, width, width), Mlp(32, width, width)
        self.stem, self.modulation = nn.Linear(shape.channels, width), Mlp(width, width, 14 * width)
        self.times = nn.Parameter(torch.randn(settings.history + 1, 1, 1, width // 3))
        self.rows = nn.Parameter(torch.randn(1, shape.rows, 1, width // 3))
        self.columns = nn.Parameter(torch.randn(1, 1, shape.columns, width // 3))
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.depth))
        self.head, self.next_head = nn.Linear(width, shape.channels), Mlp(width, width, shape.channels)
        self.register_buffer("frequencies", torch.logspace(0, 2, 16), persistent=False)
        self.next_frame_weight = settings.next_frame_weight

    def score(self, history: Tensor, actions: Tensor, _: Tensor, target: Tensor) -> Tensor:
        encoded = self._encoded(actions)

        def velocity(time: Tensor, point: Tensor) -> Tensor:
            return self.head(self._tokens(history, encoded, point, time.expand(len(point)), TARGET)).float()

        noise = odeint(velocity, target, target.new_tensor([1.0, 0.0]), method="rk4")[-1]
        return noise.square().sum(dim=-1)

    def loss(self, history: Tensor, actions: Tensor, following: Tensor, target: Tensor) -> Tensor:
        encoded, noise = self._encoded(actions), torch.randn_like(target)
        time = torch.rand(len(target), device=target.device)
        point = torch.lerp(noise, target, time.view(-1, 1, 1, 1, 1))
        flow = functional.mse_loss(
            self.head(self._tokens(history, encoded, point, time, TARGET)), target - noise
        )
        blank = self._tokens(history, encoded, torch.zeros_like(target), time, LAST_SEEN)
        return flow + self.next_frame_weight * functional.mse_loss(self.next_head(blank), following)

    def _encoded(self, actions: Tensor) -> Tensor:
        x = self.action_stem(actions) + self.action_positions
        for attention, mlp in zip(self.attentions, self.mlps, strict=True):
            x = x + attention(norm(x))
            x = x + mlp(norm(x))
        return x

    def _tokens(self, history: Tensor, actions: Tensor, point: Tensor, time: Tensor, frame: slice) -> Tensor:
        angles = time[:, None] * self.frequencies
        condition = self.time(torch.cat([angles.sin(), angles.cos()], dim=1)) + self.pool(actions.mean(dim=1))
        modulation = self.modulation(functional.silu(condition)).view(len(time), 14, 1, 1, -1).transpose(0, 1)
        positions = torch.cat(torch.broadcast_tensors(self.times, self.rows, self.columns), dim=-1)
        x = (self.stem(torch.cat([history[:, 0], point], dim=1)) + positions).flatten(2, 3)
        for block in self.blocks:
            x = block(x, actions, modulation, frame if block is self.blocks[-1] else slice(None))
        x = torch.addcmul(modulation[12], norm(x), 1 + modulation[13])
        return x.unflatten(2, point.shape[2:4])


class Trunk(nn.Module):
    """transformers' DINOv2, cut to the same blocks, and with positions that need no resizing."""

    def __init__(self, shape: TrunkShape) -> None:
        super().__init__()
        config = AutoConfig.for_model(
            "dinov2_with_registers" if shape.registers else "dinov2",
            hidden_size=shape.width,
            num_attention_heads=shape.heads,
            num_hidden_layers=max(shape.blocks),
            image_size=shape.image_size,
            patch_size=14,
        )
        self.model, self.shape = AutoModel.from_config(config, attn_implementation="sdpa"), shape
        self.blocks = self.model.encoder.layer
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(IMAGENET_STD).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 3, 1, 2) / 255 - self.mean) / self.deviation
        states = self.model(pixels, output_hidden_states=True).hidden_states
        tapped = [states[number][:, 1 + self.shape.registers :] for number in self.shape.blocks]
        features = torch.cat(
            list(map(self.model.layernorm, tapped)) if self.shape.final_norm else tapped, dim=-1
        )
        return functional.normalize(features, dim=-1).unflatten(1, (self.shape.grid, -1))


class ConvNextBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, kernel, padding="same", groups=width)
        self.mlp, self.gain = Mlp(width, 4 * width, width), nn.Parameter(torch.full((width,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gain * self.mlp(norm(self.depthwise(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)))


class VaeEncoder(nn.Module):
    def __init__(self, features: int, settings: VaeSettings) -> None:
        super().__init__()
        self.stem, self.head = (
            nn.Linear(features, settings.width),
            nn.Linear(settings.width, settings.channels),
        )
        self.blocks = nn.Sequential(
            *(ConvNextBlock(settings.width, settings.kernel) for _ in range(settings.depth))
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(features))).float()


def compile_blocks(network: WorldModel | Trunk | VaeEncoder) -> None:
    """Block by block, as PyTorch advises for repeated ones: they are nearly all of the work."""
    for block in network.blocks:
        block.compile(dynamic=False)
