"""The log of each live episode: a JSON object a line, appended as it happens."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..score.mismatch import Comparison
from ..verdict import Verdict
from .files import claim_next, numbered

_FOLDER, _SUFFIX = "rollouts", ".jsonl"


class RolloutLog:
    """Has no file until its first line, so an episode in which nothing happened leaves none."""

    def __init__(self, records: Path, detector: str, task: str, log_only: bool) -> None:
        self.number: int | None = None
        self._folder, self._path = records / _FOLDER, Path()
        started = datetime.now().isoformat(" ", "seconds")
        self._heading = {"detector": detector, "task": task, "log_only": log_only, "started": started}
        self._lines = 0

    def verdict(self, verdict: Verdict) -> None:
        if verdict.fault:
            self._add(fault=verdict.reason)
        else:
            said = {name: getattr(verdict, name) for name in ("time", "score", "channel", "alarm", "done")}
            self._add(**said, channels=dict(verdict.channels))

    def resumed(self) -> None:
        self._add(resumed=True)

    def ended(self, comparison: Comparison) -> None:
        if self.number is not None:
            self._add(ended_after=self._lines, comparison=comparison.to_json())

    def _add(self, **entry: object) -> None:
        # Counted first: a line that cannot be written must spoil the count.
        self._lines += 1
        if self.number is None:
            self._path = claim_next(self._folder, _SUFFIX)
            self.number = int(self._path.stem)
            _append(self._path, self._heading)
        _append(self._path, entry)


@dataclass(frozen=True)
class Rollout:
    number: int
    started: str
    task: str
    scores: tuple[float, ...]
    levels: dict[str, list[float]]
    """Each channel's."""
    comparison: Comparison
    alarmed: bool
    success: bool | None
    """As a person marked it."""
    flaw: str
    """Why it cannot serve for calibration, whatever its mark; empty if it can."""


def read_rollouts(records: Path, detector: str) -> list[Rollout]:
    return [_read(number, path, detector) for number, path in numbered(records / _FOLDER, _SUFFIX).items()]


def mark(records: Path, outcomes: dict[int, bool]) -> None:
    """A later mark replaces an earlier one."""
    paths = numbered(records / _FOLDER, _SUFFIX)
    if missing := sorted(outcomes.keys() - paths.keys()):
        raise UserError(f"There is no rollout {missing[0]}. `fdjax-robot status` lists them.")
    for number, success in outcomes.items():
        _append(paths[number], {"success": success})


def _append(path: Path, entry: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry) + "\n")


def _read(number: int, path: Path, detector: str) -> Rollout:
    try:
        entries = [dict(json.loads(line)) for line in path.read_bytes().splitlines()]
        scores = tuple(float(entry["score"]) for entry in entries if "score" in entry)
        steps = [entry["channels"] for entry in entries if "channels" in entry]
        levels = {name: [float(step[name]) for step in steps] for name in (steps[0] if steps else ())}
        compared = [Comparison.from_json(entry["comparison"]) for entry in entries if "comparison" in entry]
    except (ValueError, TypeError, KeyError):
        entries, scores, levels, compared = [], (), {}, []
    facts = {name: value for entry in entries for name, value in entry.items()}
    flaws = {
        "its log is damaged": "detector" not in facts,
        "another detector scored it": facts.get("detector") != detector,
        f"fault ({str(facts.get('fault')).split(':')[0]})": "fault" in facts,
        "it was held": "resumed" in facts,
        # A guard stops the successes that score highest, and the rest would give too low a threshold.
        "it was guarded": not facts.get("log_only"),
        "it did not end": facts.get("ended_after") != len(scores),
    }
    return Rollout(
        number,
        facts.get("started", ""),
        facts.get("task", ""),
        scores,
        levels,
        compared[0] if compared else Comparison.from_json([[], [], []]),
        any(entry.get("alarm") for entry in entries),
        facts.get("success"),
        next((flaw for flaw, present in flaws.items() if present), ""),
    )
