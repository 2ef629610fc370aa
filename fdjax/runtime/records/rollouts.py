"""The log of each live episode: a JSON object a line, appended as it happens."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UserError
from ..score.mismatch import Comparison
from ..score.pooling import Levels
from ..verdict import Verdict
from .files import claim_next, numbered

if TYPE_CHECKING:
    from jaxtyping import Float

_FOLDER, _SUFFIX = "rollouts", ".jsonl"


class RolloutLog:
    """Has no file until its first line, so an episode in which nothing happened leaves none."""

    def __init__(self, records: Path, heading: Mapping[str, object]) -> None:
        self.number: int | None = None
        self.scores, self.task = 0, str(heading["task"])
        self._folder, self._path = records / _FOLDER, Path()
        self._heading = {**heading, "started": datetime.now().isoformat(" ", "seconds")}
        self._spoilt = False

    def verdict(self, verdict: Verdict) -> None:
        if verdict.fault:
            self.add(fault=verdict.reason)
        else:
            self.scores += 1
            said = {name: getattr(verdict, name) for name in ("time", "score", "channel", "alarm", "done")}
            self.add(**said, channels=dict(verdict.channels))

    def ended(self, comparison: Comparison) -> None:
        if self.number is not None and not self._spoilt:
            self.add(ended_after=self.scores, comparison=comparison.to_json())

    def add(self, **entry: object) -> None:
        """A log that lacks a line never ends."""
        spoilt, self._spoilt = self._spoilt, True
        if self.number is None:
            self._path = claim_next(self._folder, _SUFFIX)
            self.number = int(self._path.stem)
            _append(self._path, self._heading)
        _append(self._path, entry)
        self._spoilt = spoilt


@dataclass(frozen=True, eq=False)
class Rollout:
    number: int
    heading: Mapping[str, Any]
    """Its task, when it started, and the monitor's settings."""
    scores: Float[np.ndarray, "step"]
    levels: Levels
    comparison: Comparison
    alarms: tuple[bool | None, ...]
    """Whether each was false; None where nobody has said."""
    cut: bool
    """Whether the score's history broke off before the episode's end."""
    success: bool | None
    """As a person marked it."""
    flaw: str
    """Why no threshold can learn from it, whatever its marks; empty if one can."""

    @property
    def task(self) -> str:
        return self.heading.get("task", "")

    @property
    def is_stretch(self) -> bool:
        """Of work without episodes."""
        return bool(self.heading.get("options", {}).get("per_hour"))

    @property
    def log_only(self) -> bool:
        return bool(self.heading.get("log_only"))


def rollout_files(records: Path) -> dict[int, Path]:
    return numbered(records / _FOLDER, _SUFFIX)


def read_rollouts(records: Path, detector: str) -> list[Rollout]:
    return [read_rollout(path, detector) for path in rollout_files(records).values()]


def mark(records: Path, outcomes: Mapping[int, bool], false_alarms: Mapping[int, bool]) -> None:
    """A later mark replaces an earlier one."""
    paths = rollout_files(records)
    if missing := sorted({*outcomes, *false_alarms} - paths.keys()):
        raise UserError(f"There is no rollout {missing[0]}. `fdjax-robot status` lists them.")
    for name, marks in (("success", outcomes), ("false_alarm", false_alarms)):
        for number, value in marks.items():
            _append(paths[number], {name: value})


def _append(path: Path, entry: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry) + "\n")


def read_rollout(path: Path, detector: str) -> Rollout:
    try:
        entries = [dict(json.loads(line)) for line in path.read_bytes().splitlines()]
        scores = np.array([entry["score"] for entry in entries if "score" in entry], float)
        steps = [entry["channels"] for entry in entries if "channels" in entry]
        levels = {
            name: np.array([step[name] for step in steps], float) for name in (steps[0] if steps else ())
        }
        compared = [Comparison.from_json(entry["comparison"]) for entry in entries if "comparison" in entry]
    except (ValueError, TypeError, KeyError):
        entries, scores, levels, compared = [], np.zeros(0), {}, []
    facts, alarms = {name: value for entry in entries for name, value in entry.items()}, _alarms(entries)
    # To drop a rollout for what its alarm led to would leave only those that score low.
    stopped, whole = bool(alarms) and not facts.get("log_only"), facts.get("ended_after") == len(scores)
    flaws = {
        "its log is damaged": "detector" not in facts,
        "another detector scored it": facts.get("detector") != detector,
        f"fault ({str(facts.get('fault')).split(':')[0]})": "fault" in facts and not stopped,
        "it was held": "resumed" in facts and not stopped,
        "it did not end": not (whole or stopped),
        "it has no score": not len(scores),
    }
    return Rollout(
        int(path.stem),
        entries[0] if entries else {},
        scores,
        levels,
        compared[0] if compared else Comparison.from_json([[], [], []]),
        alarms,
        not whole or "resumed" in facts or "fault" in facts,
        facts.get("success"),
        next((flaw for flaw, present in flaws.items() if present), ""),
    )


def _alarms(entries: list[dict[str, Any]]) -> tuple[bool | None, ...]:
    """A mark is of all that has alarmed since the one before, or else corrects that one."""
    alarms: list[bool | None] = []
    for entry in entries:
        if entry.get("alarm") and (not alarms or alarms[-1] is not None):
            alarms.append(None)
        if alarms and "false_alarm" in entry:
            alarms[-1] = entry["false_alarm"]
    return tuple(alarms)
