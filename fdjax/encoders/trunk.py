"""What every trunk is: a frozen, pretrained network from a picture to a grid of features."""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from fdjax.config.settings import TrunkSettings
from fdjax.nn.weights import Tensors

TrunkConfig = dict[str, Any]
"""All of a trunk that is not a tensor, in JSON values."""


class Trunk(nnx.Module):
    patch_size: ClassVar[int]
    """Pixels along one side of a patch."""
    pixel_mean: ClassVar[tuple[float, float, float]]
    """Of red, green and blue, from 0 to 1."""
    pixel_std: ClassVar[tuple[float, float, float]]
    torch_model: ClassVar[str] = ""
    """The same network in PyTorch, as `package.module:Name`. Without one, a run cannot be exported."""

    @classmethod
    @abstractmethod
    def pretrained(cls, settings: TrunkSettings, fetch: Callable[[str], Path]) -> tuple[TrunkConfig, Tensors]:
        """Called once, by training: the run stores both. `fetch` gives a file of `settings.weights`."""

    @abstractmethod
    def __init__(self, config: TrunkConfig, tensors: Tensors, dtype: DTypeLike) -> None:
        """From what `pretrained` gave. `dtype` is the precision for the arithmetic."""

    @abstractmethod
    def __call__(self, pixels: Float[Array, "batch size size 3"]) -> Float[Array, "batch grid grid feature"]:
        """`pixels` are standardised by the pixel statistics."""

    def features(self, images: UInt8[Array, "batch size size 3"]) -> Float[Array, "batch grid grid feature"]:
        """Of RGB pictures of the run's size."""
        # Whole rows: an innermost axis of three colours would not vectorise.
        mean, std = (
            np.tile(np.array(each, np.float32), (1, 1, images.shape[2]))
            for each in (self.pixel_mean, self.pixel_std)
        )
        return self(((images.reshape(*images.shape[:2], -1) / 255 - mean) / std).reshape(images.shape))
