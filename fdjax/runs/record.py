"""run.json: what a run is, and what it was trained on."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fdjax.config.data import TYPICAL
from fdjax.config.detector import PROBES
from fdjax.config.loading import describe, override
from fdjax.config.settings import Settings
from fdjax.data.episodes import Episode
from fdjax.detectors.protocol import WindowShape
from fdjax.encoders.trunk import TrunkConfig
from fdjax.errors import UserError
from fdjax.runtime.plugins import code_digest, import_named, is_outside
from fdjax.runtime.score.joint_map import JointMap
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS
from fdjax.runtime.score.robot import RobotSpec
from fdjax.storage import mirror
from fdjax.storage.files import read_json, write_text

FORMAT = 3
RECORD = "run.json"
_PACKAGES = ("fdjax", "jax", "flax", "optax", "orbax-checkpoint", "diffrax", "grain", "numpy", "av")


class Recording(BaseModel, frozen=True):
    """An episode, known by its content. The other fields are for people."""

    dataset: str
    episode_index: int
    fingerprint: str
    family: str = ""
    """What a rollout shares with its perturbed siblings."""
    marks: str = ""
    """Digests of a few of its rows, with spaces between them. They recognise it after other rows were cut."""

    @classmethod
    def of(cls, episode: Episode, fingerprint: str, marks: str = "") -> "Recording":
        name, meta = episode.dataset.name, episode.meta
        return cls(
            dataset=name, episode_index=meta.index, fingerprint=fingerprint, family=meta.family, marks=marks
        )


class LeftOut(BaseModel, frozen=True):
    dataset: str
    episode_index: int | None
    """None for the whole dataset."""
    reason: str


class Ancestry(BaseModel, frozen=True):
    """The run that this one started from."""

    weights: str
    """A digest."""
    seen: tuple[str, ...]


class Record(BaseModel, frozen=True):
    format: int = FORMAT
    versions: dict[str, str]
    settings: Settings
    inputs: str
    """A digest of all that it was trained on."""
    trained: tuple[Recording, ...]
    held_out: tuple[Recording, ...]
    left_out: tuple[LeftOut, ...]
    ancestry: Ancestry | None = None
    code: dict[str, str] = {}
    """The digest of an outside trunk's and detector's code, as training found it."""


class CameraRecord(Record, frozen=True):
    """Of a run with a camera model."""

    robot: RobotSpec
    trunk: TrunkConfig | None
    """None where precomputed features take its place."""
    features: int
    """Their number per patch."""
    window: WindowShape
    rigs: dict[str, RobotSpec] = {}
    """Each dataset's own statistics, if they are of many rigs. `robot` is then the typical one."""
    rate_is_guessed: bool = False
    """Whether a dataset stated no frame rate, so that each of its steps counted as one tick."""

    @property
    def feature_shape(self) -> tuple[int, int, int]:
        return self.window.rows, self.window.columns, self.features

    def joints(self, rig: str | None) -> JointMap:
        return JointMap(self.robot, self.rigs.get(rig or ""))


def outside_code_of(settings: Settings) -> dict[str, str]:
    """The digest of the trunk's and the detector's code, for each that is from outside. It imports them."""
    names = {"trunk": settings.trunk.kind, "detector": settings.detector}
    return {part: code_digest(import_named(name)) for part, name in names.items() if is_outside(name)}


def package_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def read_record(folder: Path) -> Record | None:
    path = folder / RECORD
    if not path.is_file():
        return None
    stored = read_json(path)
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise UserError(
            f"{folder} has run format {stored['format']}, but this fdjax reads {FORMAT}. Upgrade it."
        )
    try:
        return parsed_record(stored)
    except ValidationError as error:
        raise UserError(
            f"{path} does not describe an fdjax run ({describe(error)}). Check the path."
        ) from None


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / RECORD, record.model_copy(update={"format": FORMAT}).model_dump_json(indent=1))
    mirror.push(folder / RECORD)


def parsed_record(stored: Any) -> Record:
    """Of any format. Format 2 added fields and settings whose defaults are what a run without them did."""
    record = Record.model_validate(stored)
    if record.format < 3:
        settings = override(record.settings, {"score.channels": FORMAT_2_CHANNELS, "data.rig": TYPICAL})
        lengths = settings.model.model_dump(include={"history", "horizon"})
        record = record.model_copy(update={"settings": settings})
        stored = stored | {"settings": settings, "window": lengths | stored.get("window", {})}
    return record if record.settings.detector in PROBES else CameraRecord.model_validate(stored)
