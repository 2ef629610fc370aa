"""A run folder. It describes itself and needs nothing outside, so it can be moved."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from fdjax.config.loading import Overrides, describe, differences, flatten, override
from fdjax.config.settings import Settings
from fdjax.data.clips import Windowing
from fdjax.data.episodes import Episode
from fdjax.data.robot import Robot
from fdjax.errors import UserError
from fdjax.files import PARTIAL_SUFFIX, read_json, write_text
from fdjax.models.dinov2 import TrunkShape
from fdjax.models.layouts import WindowShape

FORMAT = 1

_RECORD, _LOCK = "run.json", ".lock"
_PACKAGES = ("fdjax", "jax", "flax", "optax", "orbax-checkpoint", "diffrax", "grain", "numpy", "av")
_OPEN_TO_CHANGE = ("score.", "compute.", "data.action_column", "data.state_column")


class Recording(BaseModel, frozen=True):
    """An episode, known by its content. The other fields are for people."""

    dataset: str
    episode_index: int
    fingerprint: str

    @classmethod
    def of(cls, episode: Episode, fingerprint: str) -> "Recording":
        return cls(dataset=episode.dataset.name, episode_index=episode.meta.index, fingerprint=fingerprint)


class LeftOut(BaseModel, frozen=True):
    dataset: str
    episode_index: int
    reason: str


class Record(BaseModel, frozen=True):
    """run.json."""

    format: int = FORMAT
    versions: dict[str, str]
    settings: Settings
    robot: Robot
    trunk: TrunkShape | None
    """None where precomputed features take its place."""
    features: int
    """Their number per patch."""
    window: WindowShape
    inputs: str
    """A digest of the frames and joints trained on."""
    trained: tuple[Recording, ...]
    held_out: tuple[Recording, ...]
    left_out: tuple[LeftOut, ...]

    @property
    def feature_shape(self) -> tuple[int, int, int]:
        return self.window.rows, self.window.columns, self.features


@dataclass(frozen=True)
class Run:
    folder: Path
    record: Record
    settings: Settings
    """The record's, with this command's overrides."""

    @property
    def views(self) -> tuple[str, ...]:
        return self.settings.data.cameras or self.settings.data.features

    @property
    def copies(self) -> range:
        """Of each demonstration: 0 as recorded, and the relit ones. Precomputed features cannot be relit."""
        return range(1 + (0 if self.settings.data.features else self.settings.augment.relit_copies))

    @property
    def windowing(self) -> Windowing:
        return Windowing(self.settings.model, self.record.robot)

    @cached_property
    def seen(self) -> frozenset[str]:
        """The fingerprints of the episodes that trained or scaled it."""
        return frozenset(item.fingerprint for item in (*self.record.trained, *self.record.held_out))

    @property
    def finished(self) -> bool:
        return self.tensor_file("detector").is_file()

    def tensor_file(self, part: str) -> Path:
        return self.folder / f"{part}.safetensors"


def package_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def open_run(folder: str | Path, overrides: Overrides | None = None) -> Run:
    """A finished run. Only how it scores can be overridden."""
    record = read_record(Path(folder))
    if record is None:
        raise UserError(
            f"{folder} is not a run: it has no {_RECORD}. Give the --out folder of `fdjax train`."
        )
    run = Run(Path(folder), record, override(record.settings, overrides or {}))
    stored, given = flatten(record.settings.model_dump()), flatten(run.settings.model_dump())
    if fixed := differences(
        stored, {name: given[name] for name in given if not name.startswith(_OPEN_TO_CHANGE)}
    ):
        raise UserError(f"Training fixed this: in {folder}, {fixed}. Train a new run to change it.")
    if not run.finished:
        raise UserError(f"{folder} has not finished training. Run its `fdjax train` command again to resume.")
    return run


def read_record(folder: Path) -> Record | None:
    path = folder / _RECORD
    if not path.is_file():
        return None
    stored = read_json(path)
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise UserError(
            f"{folder} has run format {stored['format']}, but this fdjax reads {FORMAT}. Upgrade it."
        )
    try:
        return Record.model_validate(stored)
    except ValidationError as error:
        raise UserError(
            f"{path} does not describe an fdjax run ({describe(error)}). Check the path."
        ) from None


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / _RECORD, record.model_dump_json(indent=1))


def check_usable(folder: Path) -> None:
    """Refuse, before any work, a folder that holds something other than a run."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --out a new folder.")
    if folder.is_dir() and read_record(folder) is None:
        others = [path for path in folder.iterdir() if path.name != _LOCK and path.suffix != PARTIAL_SUFFIX]
        if others:
            raise UserError(
                f"{folder} holds files that are not a run, such as {others[0].name}. Give --out a new folder."
            )


@contextmanager
def claimed(folder: Path, record: Record) -> Iterator[Run]:
    """The run, for this process alone: a new one, or the same one again to resume."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is training in {folder}. Wait for it, or give --out a new folder."
        ) from None
    try:
        stored = read_record(folder)
        if stored is None:
            write_record(folder, record)
        elif changed := differences(stored.settings.model_dump(), record.settings.model_dump()):
            raise UserError(f"{folder} holds a different run: there, {changed}. Give --out a new folder.")
        elif stored.inputs != record.inputs:
            raise UserError(f"{folder} holds a run on other episodes. Give --out a new folder.")
        yield Run(folder, stored or record, record.settings)
    finally:
        lock.release()
