"""A run folder. It describes itself and needs nothing outside, so it can be moved."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from fdjax.cluster import hosts
from fdjax.config.loading import Overrides, describe, differences, flatten, override
from fdjax.config.settings import Settings
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import Windowing
from fdjax.detectors.world_model.layouts import WindowShape
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.errors import UserError
from fdjax.runtime.score.robot import RobotSpec
from fdjax.storage import mirror
from fdjax.storage.files import PARTIAL_SUFFIX, read_json, remove_partials, write_text

FORMAT = 2
"""Format 2 adds fields and settings to format 1. Their defaults are what a run without them did."""

_RECORD, _LOCK = "run.json", ".lock"
_PACKAGES = ("fdjax", "jax", "flax", "optax", "orbax-checkpoint", "diffrax", "grain", "numpy", "av")
_READING = ("action_column", "state_column", "split", "fps", "demonstrations", "policy_column")
_OPEN_TO_CHANGE = ("score.", "compute.", "cluster.", "progress.", *(f"data.{name}" for name in _READING))


class Recording(BaseModel, frozen=True):
    """An episode, known by its content. The other fields are for people."""

    dataset: str
    episode_index: int
    fingerprint: str
    family: str = ""
    """What a rollout shares with its perturbed siblings."""

    @classmethod
    def of(cls, episode: Episode, fingerprint: str) -> "Recording":
        name, meta = episode.dataset.name, episode.meta
        return cls(dataset=name, episode_index=meta.index, fingerprint=fingerprint, family=meta.family)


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
    """run.json."""

    format: int = FORMAT
    versions: dict[str, str]
    settings: Settings
    robot: RobotSpec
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
    rigs: dict[str, RobotSpec] = {}
    """Each dataset's own statistics, if they are of many rigs. `robot` is then the typical one."""
    ancestry: Ancestry | None = None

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
        """The fingerprints and families of the episodes that trained or scaled it, or its ancestors."""
        record = self.record
        own = (
            name for item in (*record.trained, *record.held_out) for name in (item.fingerprint, item.family)
        )
        return frozenset(filter(None, own)).union(record.ancestry.seen if record.ancestry else ())

    @property
    def finished(self) -> bool:
        return self.tensor_file("detector").is_file()

    def tensor_file(self, part: str) -> Path:
        return self.folder / f"{part}.safetensors"


def package_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def open_run(folder: str | Path, overrides: Overrides | None = None) -> Run:
    """A finished run. Only how it scores can be overridden."""
    local = mirror.local_folder(folder)
    record = read_record(local)
    if record is None:
        raise UserError(
            f"{folder} is not a run: it has no {_RECORD}. Give the --out folder of `fdjax train`."
        )
    run = Run(local, record, override(record.settings, overrides or {}))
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
    write_text(folder / _RECORD, record.model_copy(update={"format": FORMAT}).model_dump_json(indent=1))
    mirror.push(folder / _RECORD)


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
    """The run, for this command alone: a new one, or the same one again to resume. The leading host's word
    counts, as the others may not see its disk.
    """
    hosts.agree("their settings or episodes", [record.settings.model_dump(), record.inputs])
    with _sole_writer(folder) if hosts.leading() else nullcontext():
        stored = _begun(folder, record).model_dump_json().encode() if hosts.leading() else None
        yield Run(folder, Record.model_validate_json(hosts.broadcast(stored)), record.settings)


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is training in {folder}. Wait for it, or give --out a new folder."
        ) from None
    try:
        with mirror.sole_writer(folder):
            remove_partials(folder)
            yield
    finally:
        lock.release()


def _begun(folder: Path, record: Record) -> Record:
    stored, shown = read_record(folder), mirror.location_of(folder)
    if stored is None:
        write_record(folder, record)
        return record
    if changed := differences(*(each.settings.model_dump(exclude={"cluster"}) for each in (stored, record))):
        raise UserError(f"{shown} holds a different run: there, {changed}. Give --out a new folder.")
    if stored.inputs != record.inputs:
        raise UserError(f"{shown} holds a run on other episodes. Give --out a new folder.")
    if stored.ancestry != record.ancestry:
        raise UserError(f"{shown} holds a run that started from other weights. Give --out a new folder.")
    return stored
