"""Thresholds as a run stores them. Each belongs to the weights, code and settings that it was made with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fdjax.config.data import TYPICAL
from fdjax.config.loading import describe, differences, flatten
from fdjax.errors import UserError
from fdjax.runs.folder import RunFolder
from fdjax.runs.members import read_fusion
from fdjax.runs.record import Recording, outside_code_of
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.score.calibration import ANY_TASK, Calibration
from fdjax.runtime.score.channels.protocol import Channel
from fdjax.runtime.score.channels.state import state_path, unfitted
from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS, named_scales
from fdjax.runtime.score.readout import REVISION
from fdjax.runtime.score.scales import Scales
from fdjax.storage import mirror
from fdjax.storage.files import digest, file_digest, read_json, write_text


class CalibrationRecord(BaseModel, frozen=True):
    made_with: dict[str, Any]
    scales: Scales | None
    """Those that the scores were made with, so that rounding on another machine cannot move them."""
    calibration: Calibration
    episodes: tuple[Recording, ...]
    source: str = ""
    """Where those episodes were, for an export that must score them again in float32."""
    sweep: dict[str, tuple[float, ...]] = {}
    """Each threshold's height at every alpha of the alpha-swept area, if there were enough episodes."""
    caught: dict[str, float] = {}
    """The share of each injected fault that crossed the threshold, if they were replayed."""
    blind: bool = False
    rig: str | None = None
    """Which of a run's many the episodes were of."""

    def swept(self, task: str) -> list[Threshold]:
        heights = self.sweep.get(task if self.calibration.per_task else ANY_TASK, ())
        return [replace(self.calibration.threshold(task), height=height) for height in heights]


def made_with(run: RunFolder) -> dict[str, Any]:
    """All that a score depends on, apart from the episode."""
    if (model := run.camera_model) is None:
        return {"weights": file_digest(run.tensor_file("detector"))}
    fusion, kinds = read_fusion(run), model.fitted_channels
    files = [
        *map(run.tensor_file, ("vae", "detector", "held_out")),
        *dict.fromkeys(_fitted(run, kind) for kind in kinds),
        *([run.tensor_file(POSE_MODEL)] if model.reads_pose else []),
        *([] if model.record.trunk is None else [run.tensor_file("trunk")]),
    ]
    code, by_rig = outside_code_of(run.settings), model.record.rigs and run.settings.data.rig != TYPICAL
    return (
        {
            "weights": digest(list(map(file_digest, files)), *([fusion.model_dump()] if fusion else ())),
            "readout_revision": REVISION,
            "score": run.settings.score.model_dump(mode="json"),
            "compute": {"precision": run.settings.compute.dtype},
        }
        | ({"code": code} if code else {})
        | ({"rigs": "their own statistics"} if by_rig else {})
    )


def conditions_digest(conditions: dict[str, Any]) -> str:
    """Names a threshold, here and on the robot. Formats 1 and 2 named theirs without their channels."""
    score = conditions.get("score", {})
    if score.get("channels") == list(FORMAT_2_CHANNELS):
        return digest(conditions | {"score": {name: score[name] for name in score.keys() - {"channels"}}})
    return digest(conditions)


def store_calibration(run: RunFolder, record: CalibrationRecord) -> None:
    path = _path(run, record.made_with)
    write_text(path, record.model_dump_json(indent=1))
    mirror.push(path)


def find_calibration(run: RunFolder, wanted: dict[str, Any]) -> CalibrationRecord | None:
    path = _path(run, wanted)
    return _read(run, path) if path.is_file() else None


def check_no_other(run: RunFolder, wanted: dict[str, Any]) -> None:
    """A calibrated run must not give scores without alarms because one setting differs."""
    others = [
        _unlike(_read(run, path).made_with, wanted)
        for path in sorted(_path(run, wanted).parent.glob("*.json"))
    ]
    if others:
        raise UserError(
            f"The threshold of {run} was made under other conditions: there, {min(others, key=len)}. Use the "
            "same settings, or calibrate with these."
        )


def _unlike(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    old, new = flatten(stored), flatten(wanted)
    had, has = (set(each.get("score.channels", ())) for each in (old, new))
    if had == has:
        return differences(old, new)
    changes = [
        f"{word} {', '.join(sorted(names))}"
        for word, names in (("with", had - has), ("without", has - had))
        if names
    ]
    # Other channels have other weights, which goes without saying.
    rest = differences(old, new | {name: old[name] for name in ("weights", "score.channels")})
    return "; ".join(filter(None, [f"the score was {' and '.join(changes)}", rest]))


def _fitted(run: RunFolder, kind: type[Channel]) -> Path:
    if not (path := state_path(run.folder, kind)).is_file():
        raise unfitted(run.folder, kind)
    return path


def _path(run: RunFolder, conditions: dict[str, Any]) -> Path:
    return run.folder / "calibrations" / f"{conditions_digest(conditions)}.json"


def _read(run: RunFolder, path: Path) -> CalibrationRecord:
    stored = read_json(path)
    try:
        return CalibrationRecord.model_validate(
            stored if "calibration" in stored else _from_format_2(run, stored)
        )
    except (ValueError, KeyError, TypeError) as error:
        cause = describe(error) if isinstance(error, ValidationError) else repr(error)
        raise UserError(f"{path} is damaged ({cause}). Delete it and calibrate again.") from None


def _from_format_2(run: RunFolder, stored: dict[str, Any]) -> dict[str, Any]:
    conditions, scales = stored["made_with"], None
    if run.camera_model:
        conditions = conditions | {"score": conditions["score"] | {"channels": list(FORMAT_2_CHANNELS)}}
        scales = named_scales(stored["scales"], run.views)
    calibration = Calibration.from_json(stored | {"episodes": len(stored["episodes"])})
    return stored | {"made_with": conditions, "scales": scales, "calibration": calibration}
