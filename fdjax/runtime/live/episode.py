"""The worker's side of one episode: it scores ticks, posts verdicts and keeps the records."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from ..bundle.folder import Bundle
from ..records.alarm_clips import AlarmClips, Moment
from ..records.rollouts import RolloutLog
from ..score.images import prepare_image
from ..verdict import Fault, Verdict
from .scoring import Scoring, Sight
from .timeline import Interval

log = logging.getLogger("fdjax_runtime")


@dataclass
class Mailbox:
    """For one stretch of watching, so that no verdict from before a reset or a resume arrives after it."""

    verdicts: deque[Verdict] = field(default_factory=deque)
    fault: Verdict | None = None


class LiveEpisode:
    def __init__(self, bundle: Bundle, scoring: Scoring, task: str, log_only: bool) -> None:
        self._scoring, spec = scoring, bundle.manifest.camera_model
        self._trunk = spec.architecture.trunk if spec else None
        self._log = RolloutLog(bundle.records, bundle.manifest.detector, task, log_only)
        self._clips = AlarmClips(bundle.records, bundle.manifest)
        self._alarming = self._unwritable = False
        self._filmed_faults: set[str | None] = set()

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
        with self._recording():
            self._log.verdict(verdict)
        if begins:
            with self._recording():
                clip = self._clips.alarm(verdict, self._log.number)
                log.warning("fdjax alarm: %s%s", verdict.reason, f" [saved as {clip}]" if clip else "")

    def resumed(self) -> None:
        self._alarming = False
        with self._recording():
            self._log.resumed()

    def finish(self, whole: bool) -> None:
        with self._recording():
            self._clips.finish()
        with self._recording():
            if whole:
                self._log.ended(self._scoring.comparing.result)
        if self._log.number is not None:
            log.info("fdjax logged rollout %d.", self._log.number)

    def _prepared(self, sight: Sight) -> Sight:
        frames = [
            prepare_image(frame, self._trunk.image_size) if self._trunk and frame.dtype == np.uint8 else frame
            for frame in sight.frames
        ]
        return sight._replace(frames=frames)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        """A full disk spoils the records, but is no reason to stop watching."""
        try:
            yield
        except OSError as error:
            if not self._unwritable:
                log.error("fdjax cannot write this episode's log or alarms (%s). It goes on watching.", error)
            self._unwritable = True


def _moment(sight: Sight, interval: Interval | None, verdict: Verdict | None) -> Moment:
    return Moment(sight.time, sight.frames, sight.state, interval.commands[-1] if interval else None, verdict)
