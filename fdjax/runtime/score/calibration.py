"""A threshold for each task from successes' scores, be they a dataset's or the robot's own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import UserError
from .conformal import Threshold, episodes_needed, outlying_peaks
from .pooling import Combined, Levels, pooled

if TYPE_CHECKING:
    from jaxtyping import Float

ANY_TASK = ""


class Success(NamedTuple):
    number: int
    """Of the episode or the rollout, for people."""
    task: str
    family: Hashable
    """Shared with its perturbed siblings alone."""
    scores: Float[np.ndarray, "step"]
    levels: Levels
    """Those behind a pooled score, and otherwise empty."""

    def under(self, threshold: Threshold) -> Combined | None:
        return pooled(self.levels, threshold.units) if self.levels else None


@dataclass(frozen=True)
class Calibration:
    alpha: float
    band: bool
    per_task: bool
    episodes: int
    thresholds: dict[str, Threshold]
    """By task; unless `per_task`, the only one is under the empty name."""

    @classmethod
    def fit(cls, successes: Sequence[Success], alpha: float, band: bool, per_task: bool) -> Calibration:
        """`check_enough` says beforehand whether it can."""
        thresholds = {}
        for task, group in by_task(successes, per_task).items():
            _, _, families, scores, levels = zip(*group, strict=True)
            thresholds[task] = Threshold.fit(scores, levels, alpha, band, families)
        return cls(alpha, band, per_task, len(successes), thresholds)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Calibration:
        thresholds = {
            task: Threshold(
                item["height"],
                item["count"],
                tuple(item["centre"]),
                tuple(item["spread"]),
                tuple(map(tuple, item.get("units", ()))),
            )
            for task, item in stored["thresholds"].items()
        }
        return cls(stored["alpha"], stored["band"], stored["per_task"], stored["episodes"], thresholds)

    def threshold(self, task: str) -> Threshold:
        if self.per_task and task not in self.thresholds:
            raise UserError(
                f"The thresholds are per task, and there is none for {task!r}, only for "
                f"{', '.join(map(repr, list(self.thresholds)[:10]))}. Calibrate on every task, or without "
                "--per-task."
            )
        return self.thresholds[task if self.per_task else ANY_TASK]


def by_task(successes: Sequence[Success], per_task: bool) -> dict[str, list[Success]]:
    groups: dict[str, list[Success]] = {}
    for item in successes:
        groups.setdefault(item.task if per_task else ANY_TASK, []).append(item)
    return groups


def check_enough(
    families: Sequence[Hashable], task: str, alpha: float, band: bool, what: str, advice: str
) -> None:
    """`families` are those of one threshold's successes, and `what` says which successes count."""
    if (count := len(set(families))) < (needed := episodes_needed(alpha, band)):
        raise UserError(
            f"At --alpha {alpha:g} a {'band' if band else 'threshold'} needs {needed} {what}, but there are "
            f"{count}{f' of {task!r}' if task else ''}"
            f"{', since siblings count as one' if count < len(families) else ''}. {advice}"
        )


def peak_under(success: Success, threshold: Threshold) -> float:
    return float((success.under(threshold) or success).scores.max())


def suspects(successes: Sequence[Success], threshold: Threshold) -> tuple[int, ...]:
    """The numbers of those whose peak is far above the rest."""
    peaks = [peak_under(item, threshold) for item in successes]
    return tuple(successes[place].number for place in outlying_peaks(peaks))
