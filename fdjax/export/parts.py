"""What of a run's settings and weights goes into a bundle. The PyTorch twin reads them by the same names."""

import re
from collections.abc import Mapping

from fdjax.config.settings import Settings
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.nn.weights import Tensors
from fdjax.runtime.bundle.manifest import Architecture, Trunk

_TRAINING_ONLY = re.compile(r"decoder\.|model\.branches\.\d+\.next_head\.")


def for_scoring(tensors: Mapping) -> Tensors:
    """All but the VAE's decoder and the next-frame heads. The twin refuses any other that it does not use."""
    return {name: tensor for name, tensor in tensors.items() if not _TRAINING_ONLY.match(name)}


def architecture(
    settings: Settings, trunk: TrunkShape | None, features: tuple[int, int, int]
) -> Architecture:
    return Architecture(
        trunk=Trunk(trunk.image_size, trunk.heads, trunk.epsilon, trunk.blocks) if trunk else None,
        features=features,
        vae_depth=settings.vae.depth,
        smooth=settings.vae.smooth,
        **settings.model.model_dump(include=set(Architecture.__dataclass_fields__)),
        **settings.score.model_dump(include=set(Architecture.__dataclass_fields__)),
    )
