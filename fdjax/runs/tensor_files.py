"""safetensors files, and the pretrained trunk's among them."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from fdjax.config.settings import TrunkSettings
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.encoders.dinov2_weights import convert, trunk_shape
from fdjax.errors import UserError
from fdjax.nn.weights import Tensors
from fdjax.storage.files import atomic, read_json


def write_tensors(path: Path, tensors: Tensors) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save(tensors))


def read_tensors(path: Path) -> Tensors:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise UserError(f"{path} is missing or damaged. Restore it from a good copy.") from None


def pretrained_trunk(settings: TrunkSettings) -> tuple[TrunkShape, Tensors]:
    config = read_json(_checkpoint_file(settings.weights, "config.json"))
    shape = trunk_shape(config, settings)
    path = _checkpoint_file(settings.weights, "model.safetensors")
    try:
        with safe_open(path, framework="numpy") as file:
            return shape, convert(file.get_tensor, shape, config["model_type"] == "dinov2_with_registers")
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is not a whole DINOv2 checkpoint ({error}). Download it again.") from None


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
