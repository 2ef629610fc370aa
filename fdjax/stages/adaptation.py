"""`train --init`: starting from a finished run, to adapt it to one rig."""

from fdjax.config.detector import PROBES
from fdjax.config.loading import Overrides, differences, flatten
from fdjax.config.settings import Settings
from fdjax.data.rigs import unlike
from fdjax.errors import UserError
from fdjax.runs.folder import CameraModel, RunFolder, RunLike
from fdjax.runs.record import Ancestry, CameraRecord
from fdjax.runtime.plugins import Plugins
from fdjax.storage.files import digest, file_digest

_NO_PROBES = "A probe neither starts from another run nor starts one. Drop --init."
_STEPS = 400
_RATE_SHARE = 0.5
_FIXED = ("preset", "detector", "trunk.", "vae.", "model.", "data.rate", "data.substeps")


def open_parent(init: RunLike, plugins: Plugins) -> CameraModel:
    if (parent := RunFolder.open(init, plugins=plugins).camera_model) is None:
        raise UserError(_NO_PROBES)
    return parent


def inherited(parent: CameraModel) -> Overrides:
    """The settings that a run from these weights begins with: the networks' own, and a short schedule."""
    train = parent.settings.train
    return _fixed(parent.settings) | {
        "data.features": parent.settings.data.features,
        "train.steps": min(_STEPS, train.steps),
        "train.learning_rate": _RATE_SHARE * train.learning_rate,
    }


def check_settings(parent: CameraModel, settings: Settings) -> None:
    if settings.detector in PROBES:
        raise UserError(_NO_PROBES)
    if changed := differences(_fixed(parent.settings), _fixed(settings)):
        raise UserError(
            f"--init fixes the networks: in {parent}, {changed}. Drop that setting, or train without --init."
        )


def ancestry(parent: CameraModel, record: CameraRecord) -> Ancestry:
    """Refuses data that the parent's networks cannot take."""
    known = parent.record
    difference = unlike(record.robot, known.robot)
    if record.window.cameras != known.window.cameras:
        difference = f"it is watched by {record.window.cameras} cameras, not {known.window.cameras}"
    elif (record.trunk, record.feature_shape) != (known.trunk, known.feature_shape):
        difference = f"its features have shape {record.feature_shape}, not {known.feature_shape}"
    if difference:
        raise UserError(
            f"This robot does not fit {parent}: {difference}. Start from a run of the "
            "same kind of robot, or train without --init."
        )
    weights = digest([file_digest(parent.tensor_file(part)) for part in ("vae", "detector")])
    return Ancestry(weights=weights, seen=tuple(sorted(parent.seen)))


def _fixed(settings: Settings) -> dict[str, object]:
    values = flatten(settings.model_dump())
    return {name: value for name, value in values.items() if name.startswith(_FIXED)}
