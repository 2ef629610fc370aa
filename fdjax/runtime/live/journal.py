"""A monitor's logs across its episodes, the marks on them, and the threshold that follows from those."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..bundle.folder import Bundle
from ..records.in_force import Thresholds
from ..records.rollouts import RolloutLog
from ..verdict import Verdict
from .worker import Worker

log = logging.getLogger("fdjax_runtime")


class Journal:
    """Its methods are for the scoring thread. `learner` takes the work that would hold that one up."""

    def __init__(self, bundle: Bundle, thresholds: Thresholds, learner: Worker, log_only: bool) -> None:
        self.thresholds, self.learner = thresholds, learner
        self._records, self._log_only = bundle.records, log_only
        self.latest: RolloutLog | None = None
        """The newest log that has a line."""
        self.last_mark = ""
        self._alarmed: RolloutLog | None = None
        self._judged = self._unwritable = False

    def new_log(self, task: str) -> RolloutLog:
        return RolloutLog(self._records, self.thresholds.heading | {"task": task, "log_only": self._log_only})

    def verdict(self, into: RolloutLog, verdict: Verdict) -> None:
        if into is not self.latest:
            self.latest, self._unwritable = into, False
        if verdict.alarm and not verdict.fault:
            self._alarmed, self._judged = into, False
        with self.recording():
            into.verdict(verdict)

    def mark(self, success: bool) -> None:
        self._mark(self.latest, "a success" if success else "a failure", success=success)

    def mark_alarm(self, false: bool, unless_marked: bool) -> None:
        if not (unless_marked and (self._judged or self._alarmed is not self.latest or not self.latest)):
            self._mark(self._alarmed, f"a {'false' if false else 'true'} alarm", false_alarm=false)
            self._judged = True

    def learn(self, task: str) -> None:
        """Says so if the threshold has become bounded or provisional, or the scores have drifted."""

        def state() -> object:
            found = self.thresholds.of(task, required=False)
            return found and (found.provisional, found.drifted_at)

        def refresh() -> None:
            before = state()
            with self.recording():
                self.thresholds.refresh()
            if state() != before:
                log.warning("fdjax: %s", self.thresholds.sentence(task))

        self.learner.submit(refresh)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A full disk spoils the records, but is no reason to stop watching."""
        try:
            yield
        except OSError as error:
            if not self._unwritable:
                log.error("fdjax cannot write this episode's log or alarms (%s). It goes on watching.", error)
            self._unwritable = True

    def _mark(self, marked: RolloutLog | None, what: str, **entry: bool) -> None:
        if marked is None:
            self._say(f"There is nothing to mark as {what}.")
            return
        with self.recording():
            marked.add(**entry)
            self._say(f"Marked {what} in rollout {marked.number}.")
        self.learn(marked.task)

    def _say(self, sentence: str) -> None:
        self.last_mark = sentence
        log.warning("fdjax: %s", sentence)
