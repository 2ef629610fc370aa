"""The threshold in force: the stored or the provisional one, after the rollouts marked since."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ..bundle.folder import Bundle
from ..errors import UserError
from ..score.calibration import ANY_TASK
from ..score.conformal import Threshold, check_alpha, episodes_needed
from ..score.following import InForce, Trial, followed, window_size
from ..score.mismatch import mismatch
from .rollouts import Rollout, read_rollout, rollout_files
from .thresholds import current_calibration

STRETCH_SECONDS = 60.0
"""Work without episodes is logged in stretches of this length, each of which counts as a rollout."""

_DEFAULT_ALPHA = 0.05
_HOURLY = (0.1, 30.0)
_READ_WINDOWS = 4


class Thresholds:
    def __init__(
        self, bundle: Bundle, alpha: float | None = None, per_hour: float | None = None, follow: bool = True
    ) -> None:
        options = {"alpha": alpha, "per_hour": per_hour, "follow": follow}
        self.calibration, self._calibrated = current_calibration(bundle)
        self._bundle, self._follow, self.per_hour = bundle, follow, per_hour
        if per_hour is not None:
            if alpha is not None or not _HOURLY[0] <= per_hour <= _HOURLY[1]:
                raise UserError(
                    f"Give false_alarms_per_hour from {_HOURLY[0]:g} to {_HOURLY[1]:g}, and no alpha."
                )
            alpha, self._calibrated = per_hour * STRETCH_SECONDS / 3600, []
        self.alpha = (
            alpha if alpha is not None else self.calibration.alpha if self.calibration else _DEFAULT_ALPHA
        )
        check_alpha(self.alpha)
        if self.calibration and self.calibration.band and (per_hour or self.alpha != self.calibration.alpha):
            raise UserError("A band keeps the alpha of its calibration. Calibrate with --constant.")
        # A new calibration starts afresh: rollouts under an earlier one may be of another policy.
        basis = repr((self.calibration, per_hour is None)).encode()
        self.heading = {
            "detector": bundle.manifest.detector,
            "basis": hashlib.sha256(basis).hexdigest()[:16],
            "options": options,
        }
        self._read: dict[Path, tuple[int, Rollout, Trial | None]] = {}
        self.in_force: dict[str, InForce] = {}
        self.refresh()

    def of(self, task: str, required: bool = True) -> InForce | None:
        """Where they are per task, one without a threshold is an error if it is `required`."""
        if self.calibration and required:
            self.calibration.threshold(task)
        return self.in_force.get(task if self.calibration and self.calibration.per_task else ANY_TASK)

    def sentence(self, task: str) -> str:
        if (found := self.of(task, required=False)) is None:
            return "There is no threshold."
        named = f" for {task!r}" if self.calibration and self.calibration.per_task else ""
        budget = (
            f"alpha {found.alpha:g}" if self.per_hour is None else f"{self.per_hour:g} false alarms an hour"
        )
        counted = "marked successes" if self.per_hour is None else "minutes of work"
        if found.provisional:
            text = (
                f"The threshold{named} is provisional, {found.threshold.height:.4g}, with no bound on false "
                f"alarms. A bound at {budget} takes at least {episodes_needed(found.alpha)} {counted}, and "
                f"more where a retry has cut one short. There are {found.successes}."
            )
        else:
            kind = "band's height" if len(found.threshold.centre) > 1 else "threshold"
            count = f"{found.threshold.count} {'successes' if self.per_hour is None else counted}"
            text = f"The {kind}{named} is {found.threshold.height:.4g}, from {count} at {budget}."
        if found.drifted_at is not None:
            text += f" The scores drifted at rollout {found.drifted_at}, and only those since count."
        if found.unjudged:
            text += f" Rollouts whose alarm has yet to be marked true or false: {found.unjudged}."
        return text

    def refresh(self) -> None:
        """Reads the logs that have changed."""
        follows = self._follow and not (self.calibration and self.calibration.band)
        logged = self._logged() if follows else []
        per_task = self.calibration is not None and self.calibration.per_task
        self.in_force = {
            task: self._followed(basis, [pair for pair in logged if not per_task or pair[0].task == task])
            for task, basis in self._bases().items()
        }

    def _bases(self) -> dict[str, InForce]:
        if self.calibration:
            other = self.per_hour is not None or self.alpha != self.calibration.alpha
            return {
                task: InForce(each, self.alpha, other) for task, each in self.calibration.thresholds.items()
            }
        height = self._bundle.manifest.provisional
        return {} if height is None else {ANY_TASK: InForce(Threshold(height, 0), self.alpha, True)}

    def _followed(self, basis: InForce, logged: Sequence[tuple[Rollout, Trial]]) -> InForce:
        calibrated = [trial for _, trial in logged if trial.number in self._calibrated]
        later = [(rollout, trial) for rollout, trial in logged if trial.number not in self._calibrated]
        compared = [rollout.comparison for rollout, trial in later if trial.success][
            -window_size(self.alpha) :
        ]
        manifest = self._bundle.manifest
        # As in calibration, a threshold must not rise to absorb a swapped camera or other units.
        if not later or mismatch(compared, manifest.cameras, manifest.robot):
            return basis
        return followed(basis, calibrated, [trial for _, trial in later])

    def _logged(self) -> list[tuple[Rollout, Trial]]:
        files, read = rollout_files(self._bundle.records), {}
        newest = list(files)[-_READ_WINDOWS * window_size(self.alpha) :]
        for number in sorted({*newest, *self._calibrated} & files.keys()):
            path, size = files[number], files[number].stat().st_size
            if (known := self._read.get(path)) is None or known[0] != size:
                rollout = read_rollout(path, self._bundle.manifest.detector)
                known = size, rollout, self._trial(rollout)
            read[path] = known
        self._read = read
        return [(rollout, trial) for _, rollout, trial in read.values() if trial]

    def _trial(self, rollout: Rollout) -> Trial | None:
        """None for a failure, and for a rollout under another threshold or of no use."""
        ours = rollout.heading.get("basis") == self.heading["basis"] or rollout.number in self._calibrated
        if not ours or rollout.flaw or rollout.success is False:
            return None
        # Nothing stops a log-only rollout, so its outcome tells what its alarms were.
        alarms = (True,) * bool(rollout.alarms) if rollout.log_only and rollout.success else rollout.alarms
        if False in alarms or (rollout.log_only and None in alarms):
            return None
        success = None not in alarms and bool(rollout.success or self.per_hour)
        levels = rollout.levels if self._bundle.manifest.pooled else {}
        return Trial(
            rollout.number, rollout.scores, levels, success, alarms.count(True), rollout.cut, None in alarms
        )
