"""A threshold from the live monitor's own scores, which video compression and precision cannot shift."""

import json
from dataclasses import asdict
from pathlib import Path

from ..bundle.folder import Bundle
from ..bundle.manifest import is_intact, sealed
from ..errors import UserError
from ..score.calibration import ANY_TASK, Calibration, Success, by_task, check_enough, suspects
from ..score.conformal import check_alpha
from ..score.mismatch import mismatch, refusal
from .files import replace_file
from .rollouts import Rollout, read_rollouts

_FOLDER = "calibrations"
_COUNTED = "whole, log-only rollouts that are marked as successes"
_ADVICE = (
    "Record and mark more; `fdjax-robot status` says why a rollout does not count. Guarded rollouts need no "
    "such command: the threshold follows their marks."
)


def calibration_file(records: Path, detector: str) -> Path:
    return records / _FOLDER / f"{detector}.json"


def calibration_files(records: Path) -> list[Path]:
    """Of any detector."""
    return sorted((records / _FOLDER).glob("*.json"))


def current_calibration(bundle: Bundle) -> tuple[Calibration | None, list[int]]:
    """The one made on the robot, with the numbers of its rollouts, or else the exported one."""
    path = calibration_file(bundle.records, bundle.manifest.detector)
    if not path.exists():
        return bundle.manifest.calibration, []
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        stored = None
    if not is_intact(stored):
        raise UserError(f"{path} was changed or damaged. Run `fdjax-robot calibrate` again, or delete it.")
    return Calibration.from_json(stored["calibration"]), stored["rollouts"]


def calibrate(
    bundle: Bundle,
    alpha: float = 0.05,
    per_task: bool = False,
    band: bool | None = None,
    since: int = 1,
    allow_mismatch: bool = False,
) -> tuple[Calibration, list[int]]:
    """Store a threshold from the marked successes. Also gives those whose peak is far above the rest.

    A `band` is the default for a probe alone.
    """
    band = not bundle.manifest.cameras if band is None else band
    check_alpha(alpha)
    logged = [
        item for item in read_rollouts(bundle.records, bundle.manifest.detector) if item.number >= since
    ]
    usable = [
        item for item in logged if item.success and item.log_only and not (item.flaw or item.is_stretch)
    ]
    successes = [_success(item, bundle.manifest.pooled) for item in usable]
    groups = by_task(successes, per_task) or {ANY_TASK: []}
    for task, group in groups.items():
        check_enough([item.family for item in group], task, alpha, band, _COUNTED, _ADVICE)
    cause = mismatch([item.comparison for item in usable], bundle.manifest.cameras, bundle.manifest.robot)
    if cause and not allow_mismatch:
        raise refusal(cause)
    calibration = Calibration.fit(successes, alpha, band, per_task)
    content = {"calibration": asdict(calibration), "rollouts": [item.number for item in usable]}
    replace_file(calibration_file(bundle.records, bundle.manifest.detector), sealed(content).encode())
    return calibration, [
        number for task, group in groups.items() for number in suspects(group, calibration.threshold(task))
    ]


def _success(rollout: Rollout, pooled: bool) -> Success:
    return Success(
        rollout.number, rollout.task, rollout.number, rollout.scores, rollout.levels if pooled else {}
    )
