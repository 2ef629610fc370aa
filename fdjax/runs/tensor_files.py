"""A run's safetensors files."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fdjax.errors import UserError
from fdjax.nn.weights import Tensors
from fdjax.storage.files import atomic


def write_tensors(path: Path, tensors: Tensors) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save(tensors))


def read_tensors(path: Path) -> Tensors:
    try:
        return load_file(path)
    except (OSError, SafetensorError):
        raise UserError(f"{path} is missing or damaged. Restore it from a good copy.") from None
