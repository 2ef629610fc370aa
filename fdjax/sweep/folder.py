"""A sweep's folder: all that the command, the workers and a later command know of each other."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from fdjax.config.loading import describe
from fdjax.config.settings import Settings
from fdjax.errors import UserError
from fdjax.storage.files import PARTIAL_SUFFIX, read_json, write_text
from fdjax.sweep.figures import Figures, Measure, RankBy
from fdjax.sweep.file import Data

Stored = TypeVar("Stored", bound=BaseModel)


class Point(BaseModel, frozen=True):
    name: str
    """A digest of all that its figures depend on, so that a stored outcome is never stale."""
    job: str
    case: str
    values: dict[str, Any]
    """Of the varied settings."""
    scoring: dict[str, Any]
    """Its `score.*` settings."""


class SweepPlan(BaseModel, frozen=True):
    rank_by: RankBy
    axes: tuple[str, ...]
    points: tuple[Point, ...]


class Job(BaseModel, frozen=True):
    """One run to train, and the points to measure on it."""

    name: str
    """A digest of its settings and training episodes."""
    directory: Path
    """Where relative paths start."""
    data: Data
    measured: tuple[int, ...]
    """The episodes of the development split that count."""
    settings: Settings
    measure: Measure
    alpha: float
    points: tuple[Point, ...]

    @property
    def point_names(self) -> tuple[str, ...]:
        return tuple(point.name for point in self.points)


class Ticket(BaseModel, frozen=True):
    """A job's latest submission."""

    points: tuple[str, ...]
    log: Path
    """Relative to the sweep's folder."""
    array: str | None = None
    """The Slurm array's name, which unlike its number is never given out again. None for a local job."""
    slurm_id: str | None = None
    waiting: bool = False
    """Whether the command that runs the local jobs has yet to see this one end."""


class PointResult(BaseModel, frozen=True):
    figures: Figures = {}
    error: str | None = None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def plan(self) -> Path:
        return self.path / "sweep.json"

    @property
    def lock(self) -> Path:
        """Held while a command submits to Slurm, or works through the jobs itself."""
        return self.path / ".lock"

    def run(self, job: str) -> Path:
        return self.path / "runs" / job

    def job(self, job: str) -> Path:
        return self.path / "jobs" / job / "job.json"

    def ticket(self, job: str) -> Path:
        return self.job(job).with_name("ticket.json")

    def cancellation(self, job: str) -> Path:
        """Empty. It exists from a cancel to the next submission."""
        return self.job(job).with_name("cancelled")

    def log(self, job: str) -> Path:
        """Of a local job. Slurm names its own."""
        return self.job(job).with_name("log.txt")

    def worker_lock(self, job: str) -> Path:
        return self.job(job).with_name(".lock")

    def outcome(self, point: str) -> Path:
        return self.path / "points" / f"{point}.json"

    def command(self, job: str) -> list[str]:
        """What runs a job. All else that the sweep file says reaches it through job.json."""
        return [sys.executable, "-u", "-m", "fdjax.sweep.worker", str(self.path), job]

    def tickets(self) -> dict[str, Ticket]:
        """By job, those of earlier versions of the sweep file too."""
        found = {path.name: load(self.ticket(path.name), Ticket) for path in self.path.glob("jobs/*")}
        return {job: ticket for job, ticket in found.items() if ticket}

    def read_plan(self) -> SweepPlan:
        plan = load(self.plan, SweepPlan)
        if plan is None:
            raise UserError(f"No sweep was started in {self.path}. Start it, or name its folder with --out.")
        return plan

    def check_usable(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give --out a new folder.")
        if self.path.is_dir() and load(self.plan, SweepPlan) is None:
            for path in self.path.iterdir():
                if path != self.lock and path.suffix != PARTIAL_SUFFIX:
                    raise UserError(
                        f"{self.path} holds files that are not a sweep, such as {path.name}. Give --out a "
                        "new folder."
                    )


def load(path: Path, form: type[Stored]) -> Stored | None:
    try:
        return form.model_validate(read_json(path)) if path.is_file() else None
    except ValidationError as error:
        raise UserError(
            f"{path} is not part of an fdjax sweep ({describe(error)}). Check the path."
        ) from None


def store(path: Path, content: BaseModel) -> None:
    write_text(path, content.model_dump_json(indent=1))


def held(lock: Path) -> bool:
    """Whether a live process holds it."""
    if not lock.exists():
        return False
    try:
        # Long enough to outlast another look like this one.
        with FileLock(lock, timeout=0.1):
            return False
    except Timeout:
        return True


def default_folder(file: str | Path) -> Path:
    return Path("sweeps") / Path(file).stem
