"""The detector that the settings ask for."""

from typing import Any

import jax.numpy as jnp
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fdjax.config.detector import PROBES
from fdjax.config.loading import OPTIONS, describe, override
from fdjax.config.settings import ModelSettings, Settings
from fdjax.detectors.baselines import LogpZO, NearestNeighbour, RandomDistillation
from fdjax.detectors.protocol import Detector, NoSettings, WindowShape
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.errors import UserError
from fdjax.nn.weights import Init
from fdjax.runtime.plugins import import_class

_BUILT_IN: dict[str, type[Detector]] = {
    "world_model": InverseTransport,
    "logpzo": LogpZO,
    "rnd": RandomDistillation,
    "nearest": NearestNeighbour,
}


def detector_class(settings: Settings) -> type[Detector]:
    if settings.detector in PROBES:
        raise no_camera_model(settings)
    return _BUILT_IN.get(settings.detector) or import_class(settings.detector, Detector, subclass=True)


def build_detector(shape: WindowShape, settings: Settings, init: Init) -> Detector:
    kind = detector_class(settings)
    own = settings.model if kind.Settings is ModelSettings else _own_settings(settings, kind.Settings)
    return kind(shape, own, jnp.dtype(settings.compute.dtype), init)


def with_options(settings: Settings) -> Settings:
    """With all of an outside detector's own settings, checked. A later default then changes no run."""
    kind = NoSettings if settings.detector in PROBES else detector_class(settings).Settings
    kind = NoSettings if kind is ModelSettings else kind
    values = TypeAdapter(kind).dump_python(_own_settings(settings, kind), mode="json")
    if unknown := sorted(settings.detector_options.model_dump().keys() - values.keys()):
        raise UserError(
            f"There is no setting '{OPTIONS}{unknown[0]}'. The detector {settings.detector} takes "
            f"{', '.join(values) or 'none'}."
        )
    return override(settings, {OPTIONS + name: value for name, value in values.items()})


def no_camera_model(settings: Settings) -> UserError:
    return UserError(
        f"This run is the probe {settings.detector}, and has no world model. Give a run trained on cameras. "
        "To judge a probe, use `fdjax evaluate`."
    )


def _own_settings(settings: Settings, kind: type) -> Any:
    try:
        return TypeAdapter(kind).validate_python(settings.detector_options.model_dump())
    except ValidationError as error:
        raise UserError(f"Bad setting: {OPTIONS}{describe(error)}.") from None
    except PydanticUserError:
        raise UserError(
            f"The Settings of {settings.detector} must be a dataclass or a pydantic model."
        ) from None
