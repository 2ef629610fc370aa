"""Thresholds as a run stores them.

Each belongs to the weights, score settings and precision it was made with.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fdjax.config.loading import describe, differences
from fdjax.errors import UserError
from fdjax.runs.folder import Recording, Run
from fdjax.runs.members import is_probe, read_fusion
from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.readout import REVISION, Scales
from fdjax.storage import mirror
from fdjax.storage.files import digest, file_digest, read_json, write_text

ANY_TASK = ""


class Calibration(BaseModel, frozen=True):
    made_with: dict[str, Any]
    scales: Scales
    """Those that the scores were made with, so that rounding on another machine cannot move them."""
    alpha: float
    band: bool
    per_task: bool
    thresholds: dict[str, Threshold]
    episodes: tuple[Recording, ...]
    source: str = ""
    """Where those episodes were, for an export that must score them again in float32."""
    sweep: dict[str, tuple[float, ...]] = {}
    """Each threshold's height at every alpha of the alpha-swept area, if there were enough episodes."""

    def threshold(self, task: str) -> Threshold:
        if self.per_task and task not in self.thresholds:
            raise UserError(
                f"The thresholds are per task, and there is none for {task!r}. Calibrate on episodes of "
                "every task, or without --per-task."
            )
        return self.thresholds[task if self.per_task else ANY_TASK]

    def swept(self, task: str) -> list[Threshold]:
        heights = self.sweep.get(task if self.per_task else ANY_TASK, ())
        return [replace(self.threshold(task), height=height) for height in heights]


def made_with(run: Run) -> dict[str, Any]:
    """All that a score depends on, apart from the episode."""
    if is_probe(run):
        return {"weights": file_digest(run.tensor_file("detector"))}
    fusion = read_fusion(run)
    parts = ("vae", "detector", "held_out", "reference", *(("trunk",) if run.record.trunk else ()))
    return {
        "weights": digest(
            [file_digest(run.tensor_file(part)) for part in parts], *([fusion.model_dump()] if fusion else ())
        ),
        "readout_revision": REVISION,
        "score": run.settings.score.model_dump(),
        "compute": {"precision": run.settings.compute.precision},
    }


def store_calibration(run: Run, calibration: Calibration) -> None:
    path = _path(run, calibration.made_with)
    write_text(path, calibration.model_dump_json(indent=1))
    mirror.push(path)


def find_calibration(run: Run, wanted: dict[str, Any]) -> Calibration | None:
    path = _path(run, wanted)
    return _read(path) if path.is_file() else None


def check_no_other(run: Run, wanted: dict[str, Any]) -> None:
    """A calibrated run must not give scores without alarms because one setting differs."""
    for path in sorted(_path(run, wanted).parent.glob("*.json")):
        raise UserError(
            f"The threshold of {run.folder} was made under other conditions: there, "
            f"{differences(_read(path).made_with, wanted)}. Use the same settings, or calibrate with these."
        )


def _path(run: Run, conditions: dict[str, Any]) -> Path:
    return run.folder / "calibrations" / f"{digest(conditions)}.json"


def _read(path: Path) -> Calibration:
    try:
        return Calibration.model_validate(read_json(path))
    except ValidationError as error:
        raise UserError(f"{path} is damaged ({describe(error)}). Delete it and calibrate again.") from None
