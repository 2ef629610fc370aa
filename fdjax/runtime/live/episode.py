"""The worker's side of one episode: it scores ticks, posts verdicts and keeps the records."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from ..bundle.folder import Bundle
from ..records.alarm_clips import AlarmClips, Moment
from ..records.in_force import STRETCH_SECONDS
from ..score.images import prepare_image
from ..verdict import Fault, Verdict
from .journal import Journal, log
from .scoring import Scoring, Sight
from .timeline import Interval


@dataclass
class Mailbox:
    """For one stretch of watching, so that no verdict from before a reset or a resume arrives after it."""

    verdicts: deque[Verdict] = field(default_factory=deque)
    fault: Verdict | None = None


class LiveEpisode:
    def __init__(self, bundle: Bundle, scoring: Scoring, journal: Journal, task: str) -> None:
        self._scoring, self._journal, spec = scoring, journal, bundle.manifest.camera_model
        self._trunk = spec.architecture.trunk if spec else None
        self._clips, self._recording = AlarmClips(bundle.records, bundle.manifest), journal.recording
        self._stretch = STRETCH_SECONDS * bundle.manifest.rate if journal.thresholds.per_hour else math.inf
        self._alarming = False
        self._filmed_faults: set[str | None] = set()
        self._begin_log(task)

    def tick(self, mailbox: Mailbox, sight: Sight, interval: Interval | None) -> None:
        verdict = None
        try:
            sight = self._prepared(sight)
            if mailbox.fault is None:
                verdict = self._scoring.tick(sight, interval)
        except Fault as fault:
            verdict = mailbox.fault = fault.verdict
        except Exception as error:  # Whatever stops the scoring must stop the robot.
            log.exception("Scoring failed.")
            verdict = mailbox.fault = Fault("worker", f"scoring failed with {error!r}. See the log.").verdict
        if verdict is not None and not verdict.fault:
            mailbox.verdicts.append(verdict)
        with self._recording():
            self._clips.add(_moment(sight, interval, verdict))
        if verdict is not None:
            self.record(verdict)

    def film(self, sight: Sight) -> None:
        """A frame after an alarm that is no tick, since the arm is held."""
        with self._recording():
            self._clips.add(_moment(self._prepared(sight), None, None))

    def record(self, verdict: Verdict) -> None:
        begins = verdict.alarm and not self._alarming
        if verdict.fault:
            # A fault that returns after every resume must not fill the disk.
            begins = verdict.fault not in self._filmed_faults
            self._filmed_faults.add(verdict.fault)
        self._alarming = verdict.alarm
        if self._log.scores >= self._stretch and not verdict.alarm:
            self._end_log(whole=True)
            self._begin_log(self._log.task)
        self._journal.verdict(self._log, verdict)
        if begins:
            with self._recording():
                clip = self._clips.alarm(verdict, self._log.number)
                log.warning("fdjax alarm: %s%s", verdict.reason, f" [saved as {clip}]" if clip else "")

    def resumed(self, again: bool) -> None:
        self._alarming = False
        if again:
            self._scoring.begin_try()
        with self._recording():
            self._log.add(resumed=True)

    def excused(self) -> None:
        self._alarming = False
        self._scoring.excuse()

    def finish(self, whole: bool) -> None:
        with self._recording():
            self._clips.finish()
        self._end_log(whole and self._stretch == math.inf)
        if self._log.number is not None:
            log.info("fdjax logged rollout %d.", self._log.number)

    def _begin_log(self, task: str) -> None:
        self._log = self._journal.new_log(task)
        self._scoring.in_force = self._journal.thresholds.of(task, required=False)

    def _end_log(self, whole: bool) -> None:
        if whole:
            with self._recording():
                self._log.ended(self._scoring.comparing.result)
        if self._log.number is not None:
            self._journal.learn(self._log.task)

    def _prepared(self, sight: Sight) -> Sight:
        frames = [
            prepare_image(frame, self._trunk.image_size) if self._trunk and frame.dtype == np.uint8 else frame
            for frame in sight.frames
        ]
        return sight._replace(frames=frames)


def _moment(sight: Sight, interval: Interval | None, verdict: Verdict | None) -> Moment:
    return Moment(sight.time, sight.frames, sight.state, interval.commands[-1] if interval else None, verdict)
