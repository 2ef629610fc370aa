"""The trunk that the settings ask for, and its pretrained weights."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from safetensors import SafetensorError, safe_open

from fdjax.config.settings import TrunkSettings
from fdjax.encoders.dinov2 import PATCH, Dinov2, TrunkShape
from fdjax.encoders.dinov2_weights import convert, trunk_shape
from fdjax.encoders.trunk import Trunk, TrunkConfig
from fdjax.errors import UserError
from fdjax.nn.weights import Tensors, restored
from fdjax.runtime.plugins import import_class, is_outside
from fdjax.runtime.score.images import IMAGENET_MEAN, IMAGENET_STD
from fdjax.storage.files import read_json


class Dinov2Trunk(Trunk):
    patch_size, pixel_mean, pixel_std, torch_model = PATCH, IMAGENET_MEAN, IMAGENET_STD, "dinov2"

    @classmethod
    def pretrained(cls, settings: TrunkSettings, fetch: Callable[[str], Path]) -> tuple[TrunkConfig, Tensors]:
        config = read_json(fetch("config.json"))
        shape, path = trunk_shape(config, settings), fetch("model.safetensors")
        try:
            with safe_open(path, framework="numpy") as file:
                return asdict(shape), convert(
                    file.get_tensor, shape, config["model_type"] == "dinov2_with_registers"
                )
        except (OSError, SafetensorError) as error:
            raise UserError(
                f"{path} is not a whole DINOv2 checkpoint ({error}). Download it again."
            ) from None

    def __init__(self, config: TrunkConfig, tensors: Tensors, dtype: DTypeLike) -> None:
        self.network = restored(partial(Dinov2, TrunkShape.of(config), dtype), tensors)

    def __call__(self, pixels: Float[Array, "batch size size 3"]) -> Float[Array, "batch grid grid feature"]:
        return self.network(pixels)


def trunk_class(settings: TrunkSettings) -> type[Trunk]:
    kind = import_class(settings.kind, Trunk, subclass=True) if is_outside(settings.kind) else Dinov2Trunk
    if settings.image_size % kind.patch_size:
        raise UserError(
            f"Bad setting: trunk.image_size is {settings.image_size}, but must be a multiple of "
            f"{kind.patch_size}, the side of the trunk's patches."
        )
    return kind


def pretrained_trunk(settings: TrunkSettings) -> tuple[TrunkConfig, Tensors]:
    """As a run gives them back."""
    config, tensors = trunk_class(settings).pretrained(settings, partial(_checkpoint_file, settings.weights))
    return json.loads(json.dumps(config)), {
        name: np.asarray(each, order="C") for name, each in tensors.items()
    }


def feature_shape(settings: TrunkSettings, config: TrunkConfig, tensors: Tensors) -> tuple[int, int, int]:
    """Of one frame. It computes nothing."""
    kind, side = trunk_class(settings), settings.image_size
    graph, state = nnx.split(kind(config, tensors, jnp.float32))
    images = jax.ShapeDtypeStruct((1, side, side, 3), np.uint8)
    shape = jax.eval_shape(
        lambda state, images: nnx.merge(graph, state).features(images), state, images
    ).shape
    if len(shape) != 4 or shape[:3] != (1, side // kind.patch_size, side // kind.patch_size):
        raise UserError(
            f"{settings.kind} gives features of shape {shape} for one picture. Give (batch, grid, grid, "
            f"feature), where grid is {side // kind.patch_size}."
        )
    return shape[1:]


def _checkpoint_file(source: str, name: str) -> Path:
    if Path(source).expanduser().is_dir():
        return Path(source).expanduser() / name
    try:
        return Path(hf_hub_download(source, name))
    except (OSError, HFValidationError):
        raise UserError(
            f"{source} is not a folder, and its {name} cannot be fetched from the Hugging Face hub. Check "
            "the name and the network, or set --trunk.weights to a folder with config.json and "
            "model.safetensors."
        ) from None
