"""The detector that the settings ask for."""

import jax.numpy as jnp

from fdjax.config.settings import Settings
from fdjax.detectors.baselines import LogpZO, NearestNeighbour, RandomDistillation
from fdjax.detectors.protocol import Detector
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.detectors.world_model.layouts import WindowShape
from fdjax.errors import UserError
from fdjax.nn.weights import Init


def build_detector(shape: WindowShape, settings: Settings, init: Init) -> Detector:
    dtype = jnp.dtype(settings.compute.precision)
    match settings.detector:
        case "world_model":
            return InverseTransport(shape, settings.model, dtype, init)
        case "logpzo":
            return LogpZO(shape, settings.model, dtype, init)
        case "rnd":
            return RandomDistillation(shape, settings.model, dtype, init)
        case "nearest":
            return NearestNeighbour(shape)
        case "mlp" | "lstm":
            raise no_world_model(settings)


def no_world_model(settings: Settings) -> UserError:
    return UserError(
        f"This run is the probe {settings.detector}, and has no world model. Give a run trained on cameras. "
        "To judge a probe, use `fdjax evaluate`."
    )
