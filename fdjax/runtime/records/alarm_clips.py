"""The seconds around each alarm, as the model saw them."""

from __future__ import annotations

import json
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from safetensors.numpy import save

from ..bundle.manifest import Manifest
from ..verdict import Verdict
from .files import claim_next, numbered, replace_file

if TYPE_CHECKING:
    from jaxtyping import Float

FOLDER, SUFFIX = "alarms", ".safetensors"
SECONDS_BEFORE, SECONDS_AFTER = 4.0, 2.0
MOST_KEPT = 100


class Moment(NamedTuple):
    time: float
    frames: Sequence[np.ndarray]
    state: Float[np.ndarray, "joint"]
    command: Float[np.ndarray, "action"] | None
    """The last before the frame."""
    verdict: Verdict | None


class AlarmClips:
    """A clip is written at the alarm, since the process may end there, and again with what followed."""

    def __init__(self, records: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = records / FOLDER, manifest
        self._recent: deque[Moment] = deque(maxlen=math.ceil(SECONDS_BEFORE * manifest.rate) + 1)
        self._clip: list[Moment] = []
        self._path, self._until = Path(), 0.0
        self._about: dict[str, object] = {}

    def add(self, moment: Moment) -> None:
        self._recent.append(moment)
        if self._clip:
            self._clip.append(moment)
            if moment.time >= self._until:
                self.finish()

    def alarm(self, verdict: Verdict, rollout: int | None) -> Path | None:
        """Gives the file that shows it; None if no frame has come yet."""
        if not self._recent:
            return None
        time = self._recent[-1].time
        if not self._clip:
            self._path, self._clip = claim_next(self._folder, SUFFIX), list(self._recent)
            self._until = time + SECONDS_AFTER
            for old in list(numbered(self._folder, SUFFIX).values())[:-MOST_KEPT]:
                old.unlink(missing_ok=True)
                old.with_suffix(".html").unlink(missing_ok=True)
            self._about = {"reason": verdict.reason, "time": time, "rollout": rollout}
        self._write(self._clip)
        return self._path

    def finish(self) -> None:
        clip, self._clip = self._clip, []
        if clip:
            self._write(clip)

    def _write(self, clip: list[Moment]) -> None:
        verdicts = [moment.verdict or Verdict() for moment in clip]
        unknown = np.full(len(self._manifest.robot.anchors), np.nan, np.float32)
        tensors = {
            "times": np.array([moment.time for moment in clip], np.float64),
            "states": np.stack([moment.state for moment in clip]),
            "commands": np.stack([unknown if moment.command is None else moment.command for moment in clip]),
            "scores": np.array([verdict.score for verdict in verdicts], np.float64),
            "thresholds": np.array([verdict.threshold for verdict in verdicts], np.float64),
        }
        for index, camera in enumerate(self._manifest.cameras):
            if all(moment.frames[index].dtype == np.uint8 for moment in clip):
                tensors[f"frames.{camera}"] = np.stack([moment.frames[index] for moment in clip])
        about = self._about | {"channels": [verdict.channel for verdict in verdicts]}
        replace_file(self._path, save(tensors, {"alarm": json.dumps(about)}))
