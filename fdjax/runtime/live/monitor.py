"""The monitor, as a control loop sees it."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from ..bundle.folder import Bundle
from ..bundle.sample import TOLERANCE, deviation
from ..errors import UserError
from ..plugins import Plugins
from ..records.alarm_clips import SECONDS_AFTER
from ..records.files import check_writable
from ..records.in_force import Thresholds
from ..score.conformal import Threshold
from ..torch_models.network import Network
from ..verdict import Fault, FaultKind, Verdict
from .clock import ClockCheck
from .episode import LiveEpisode, Mailbox
from .inputs import Stillness, read_features, read_frames, read_joints
from .journal import Journal, log
from .scoring import Scoring, Sight
from .timeline import Timeline
from .worker import Worker

if TYPE_CHECKING:
    import torch

# TF32 and the like, which the policy may have turned on for the whole process, stay below this.
_ROUGH_TOLERANCE = 3e-2
_PATIENCE_SECONDS = 30.0
_NO_EPISODE = Fault("no episode", "nothing is being watched. Call reset() when an episode starts.").verdict


class Monitor:
    """`observe` and `act` never raise, and may be called from different threads."""

    @classmethod
    def load(
        cls,
        bundle: str | Path,
        *,
        device: str | torch.device = "cpu",
        threaded: bool = False,
        threads: int = 1,
        log_only: bool = False,
        max_delay: float = 0.5,
        max_pause: float = 20.0,
        check_views: bool = True,
        alpha: float | None = None,
        false_alarms_per_hour: float | None = None,
        follow: bool = True,
        records: str | Path | None = None,
        clock: Callable[[], float] = perf_counter,
        plugins: Plugins = (),
    ) -> Self:
        """Check the bundle and its sample on `device`. Raises `MonitorError` if it cannot guard.

        Args:
            bundle: The folder that `fdjax export` wrote.
            device: cpu, cuda or mps.
            threaded: Score in a thread of its own. A verdict then comes with a later `observe`.
            threads: The CPU threads of the threaded form. The other form uses the caller's.
            log_only: Record rollouts for calibration. Needs no threshold, and promises not to stop the robot.
            max_delay: Seconds of motion by which the threaded form may fall behind.
            max_pause: Seconds for which the policy may give no command, once it has given one.
            check_views: Whether a camera that shows nothing like its view in training is a fault.
            alpha: The share of false alarms that marks lead to. Default: the calibration's, or 0.05.
            false_alarms_per_hour: The budget in its place, for work without episodes.
            follow: Whether marked rollouts move the threshold.
            records: The folder for logs, alarms and thresholds made on the robot. Default: BUNDLE/robot.
            clock: Seconds, for frames that come without a time.
            plugins: The outside code that the bundle may import: modules, `module:Name`s or .py files.
        """
        opened = Bundle.open(bundle, records, plugins)
        if not (0 < max_delay < math.inf and threads >= 1):
            raise UserError(f"max_delay is {max_delay} and threads is {threads}. Both must be positive.")
        if not max_pause > 0:
            raise UserError(f"max_pause is {max_pause}. Give a positive number of seconds.")
        thresholds = Thresholds(opened, alpha, false_alarms_per_hour, follow)
        if not thresholds.in_force:
            if not log_only:
                raise UserError(
                    f"{bundle} has no threshold, so it cannot guard. Record successes with log_only=True (in "
                    "LeRobot, --robot.on_alarm=log), then run `fdjax-robot mark` and `fdjax-robot calibrate`."
                )
            log.warning(
                "%s has no threshold: it logs scores and reports faults, but raises no alarm.", bundle
            )
        for task, found in thresholds.in_force.items():
            if found.provisional or found.drifted_at:
                log.warning("fdjax: %s", thresholds.sentence(task))
        check_writable(opened.records)
        network = _checked_network(opened, device) if opened.manifest.cameras else None
        worker = Worker(threads if threaded else 0)
        journal = Journal(opened, thresholds, Worker(int(threaded)), log_only)
        return cls(opened, network, worker, journal, log_only, max_delay, max_pause, check_views, clock)

    def __init__(
        self,
        bundle: Bundle,
        network: Network | None,
        worker: Worker,
        journal: Journal,
        log_only: bool,
        max_delay: float,
        max_pause: float,
        check_views: bool,
        clock: Callable[[], float],
    ) -> None:
        self.bundle, self.network, self.manifest = bundle, network, bundle.manifest
        self._journal, self.thresholds = journal, journal.thresholds
        self._worker, self.log_only, self._check_views, self._clock = worker, log_only, check_views, clock
        self._max_backlog = math.ceil(max_delay * self.manifest.rate) + 1
        self._max_pause, self._submitted, self._done = max_pause, 0, 0
        self._lock = threading.RLock()
        self._episode: LiveEpisode | None = None
        self._first: Sight | None = None
        self._commanded_at: float
        self._mailbox: Mailbox
        self._stop = weakref.finalize(self, _stop_all, worker, journal.learner)
        self._begin()

    def reset(self, task: str | None = None) -> None:
        """An episode starts, and the last one has ended whole. `task` picks a per-task threshold."""
        if not self._stop.alive:
            raise UserError("This monitor is closed. Load it again.")
        task, endless = task or "", self.thresholds.per_hour is not None
        self.threshold(task)
        scoring = Scoring(self.bundle, self.network, task, self._check_views, self.log_only, endless)
        with self._lock:
            self.end()
            self._worker.revive()
            self._episode = LiveEpisode(self.bundle, scoring, self._journal, task)
            self._begin()

    def threshold(self, task: str = "") -> Threshold | None:
        """None only where the monitor logs, and there is none yet for `task`."""
        found = self.thresholds.of(task, required=not self.log_only)
        return found.threshold if found else None

    def observe(self, frames: Mapping[str, Any], state: Any, time: float | None = None) -> Verdict:
        """At every control step, before its command. `time` is in seconds, from any origin.

        `frames` holds each camera's image, and each probe's vector, by name.
        """
        with self._lock:
            if self._episode is None:
                return _NO_EPISODE
            try:
                now, is_wall_clock = self._clock(), time is None and self._clock is perf_counter
                self._see(
                    self._episode, frames, state, now if time is None else _seconds(time), is_wall_clock
                )
            except Fault as fault:
                self._fail(fault)
            return self._deliver()

    def act(self, action: Any) -> Verdict:
        """With every command, as the datasets store it. The verdict tells if frames have stopped coming."""
        with self._lock:
            if self._episode is not None and self._mailbox.fault is None and not self._suspended:
                robot = self.manifest.robot
                try:
                    command = read_joints(action, robot.action_names, len(robot.anchors), "action")
                    self._check_pause(self._clock() - self._commanded_at)
                    self._commanded_at, self._excused = self._clock(), False
                    self._timeline.command(self.manifest.joints.actions(command), self._commanded_at)
                    if self._first is not None:
                        first, self._first = self._first, None
                        self._submit(partial(self._episode.tick, self._mailbox, first, None))
                except Fault as fault:
                    self._fail(fault)
            return self.verdict

    @property
    def verdict(self) -> Verdict:
        """An alarm stands until `observe` has returned it; a fault until `resume` or `reset`."""
        with self._lock:
            if self._episode is None:
                return _NO_EPISODE
            if not self._worker.alive:
                self._fail(Fault("worker", "the scoring thread has died. See the log."))
            self._check_pause(self._clock() - self._commanded_at)
            waiting = self._mailbox.verdicts.copy()
            alarm = next((verdict for verdict in waiting if verdict.alarm), None)
            return self._mailbox.fault or alarm or (waiting[-1] if waiting else self._latest)

    def fail(self, kind: FaultKind, reason: str) -> Verdict:
        """Report a fault that only the loop can see, such as a camera that timed out."""
        with self._lock:
            fault = Fault(kind, reason)
            self._fail(fault)
            return fault.verdict

    def suspend(self) -> None:
        """The policy does not drive. Until `resume` or `excuse`, frames are checked but nothing is scored."""
        with self._lock:
            self._suspended = True

    def resume(self, again: bool = False) -> None:
        """After a hold or a fault: watch the same episode on, with a new history. A retry is `again`."""
        with self._lock:
            if self._episode is not None:
                self._worker.revive()
                self._worker.submit(partial(self._episode.resumed, again))
                self._begin()

    def excuse(self) -> None:
        """After a hold for a false alarm: watch on with the same history, above the level that alarmed.

        The rollout then has its whole curve, so that it counts for the threshold with its own peak.
        """
        with self._lock:
            if self._episode is not None:
                self._worker.submit(self._episode.excused)
                # Verdicts that are still on their way belong to that alarm.
                fault, self._mailbox, self._latest = self._mailbox.fault, Mailbox(), Verdict()
                self._mailbox.fault, self._suspended, self._excused = fault, False, True
                self._seen_at = math.inf

    def mark(self, success: bool) -> None:
        """Say how the running rollout, or else the last, has ended. The next one's threshold follows."""
        self._worker.submit(partial(self._journal.mark, success))

    def mark_alarm(self, false: bool, unless_marked: bool = False) -> None:
        """Say whether the last alarm of the score was false."""
        self._worker.submit(partial(self._journal.mark_alarm, false, unless_marked))

    @property
    def last_mark(self) -> str:
        """A sentence on what the last mark did."""
        return self._journal.last_mark

    @property
    def rollout(self) -> int | None:
        """The number of the one that `mark` would mark."""
        return self._journal.latest.number if self._journal.latest else None

    def end(self, whole: bool = True) -> None:
        """The episode is over; homing and resetting the scene may follow. Only a `whole` one calibrates."""
        with self._lock:
            if self._episode is not None:
                self._worker.submit(partial(self._episode.finish, whole))
            self._episode = None

    def wait(self, timeout: float = _PATIENCE_SECONDS) -> bool:
        """Whether the threaded form has caught up within `timeout` seconds. For replays faster than life."""
        return self._worker.wait(timeout) and self._journal.learner.wait(timeout)

    def close(self) -> None:
        """An episode that has not been ended counts as cut short."""
        self.end(whole=False)
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self) -> None:
        self._timeline, self._stillness = Timeline(self.manifest.rate), Stillness(self.manifest.robot)
        self._mailbox, self._latest = Mailbox(), Verdict()
        self._first = None
        self._alarmed_at: float | None = None
        self._kept_at, self._suspended, self._excused = -math.inf, False, False
        self._clock_check, self._commanded_at, self._seen_at = ClockCheck(), math.inf, math.inf

    def _check_pause(self, seconds: float) -> None:
        """A good verdict must not outlive the policy. After an alarm, a pause is the hold."""
        held = self._latest.alarm or self._suspended or self._excused
        if seconds > self._max_pause and self._timeline.started and not held:
            reason = (
                f"the policy has given no command for {seconds:.0f} s. If it needs so long, raise max_pause. "
                "If less time has passed, give time= in seconds."
            )
            self._fail(Fault("long pause", reason))

    def _see(
        self, episode: LiveEpisode, frames: Mapping[str, Any], state: Any, time: float, is_wall_clock: bool
    ) -> None:
        robot, images = self.manifest.robot, read_frames(frames, self.manifest.camera_model)
        joints = self.manifest.joints.states(
            read_joints(state, robot.state_names, len(robot.state_mean), "state")
        )
        features = read_features(frames, self.bundle.ensemble.features)

        def kept() -> Sight:
            self._kept_at = time
            return Sight(time, [image.copy() for image in images], joints, features)

        if self._mailbox.fault is None and not self._suspended:
            if self._timeline.commanded:
                self._clock_check.step(time, images or list(features.values()), is_wall_clock)
            interval = self._timeline.frame(time)
            self._check_pause(max(self._timeline.idle, time - self._seen_at))
            self._seen_at = time
            self._stillness.check(joints, self._timeline.idle)
            if not self._timeline.started:
                self._first = kept()
                return
            if interval is not None:
                self._submit(partial(episode.tick, self._mailbox, kept(), interval))
                self._alarmed_at = None
                return
            if not self._timeline.idle:
                return
        if self.verdict.alarm or self._alarmed_at is not None:
            self._alarmed_at = time if self._alarmed_at is None else self._alarmed_at
            due = time - self._kept_at > 0.9 / self.manifest.rate
            spare = self._backlog < self._max_backlog // 2
            if due and spare and self._kept_at < self._alarmed_at + SECONDS_AFTER:
                self._submit(partial(episode.film, kept()))

    @property
    def _backlog(self) -> int:
        return self._submitted - self._done

    def _submit(self, job: Callable[[], None]) -> None:
        if self._backlog >= self._max_backlog:
            raise Fault(
                "late",
                f"scoring is {self._max_backlog} frames behind. Give the monitor a free core, more threads "
                "or a faster device, or export a smaller preset.",
            )

        def counted() -> None:
            try:
                job()
            finally:
                self._done += 1

        self._submitted += 1
        self._worker.submit(counted)

    def _fail(self, fault: Fault) -> None:
        if self._episode is not None and self._mailbox.fault is None:
            self._mailbox.fault = fault.verdict
            self._worker.submit(partial(self._episode.record, fault.verdict))

    def _deliver(self) -> Verdict:
        waiting = [self._mailbox.verdicts.popleft() for _ in range(len(self._mailbox.verdicts))]
        if not waiting or self._mailbox.fault:
            return self.verdict
        self._latest = waiting[-1]
        return replace(next((verdict for verdict in waiting if verdict.alarm), self._latest), fresh=True)


def _checked_network(bundle: Bundle, device: str | torch.device) -> Network:
    network = Network(bundle, device)
    error, stage = deviation(bundle, network)
    if error > (TOLERANCE if stage == "score" else _ROUGH_TOLERANCE):
        outside = " and the plugins as they were at the export" if bundle.camera_model.outside_names else ""
        raise UserError(
            f"On {device}, the bundle's sample differs from JAX's by {error:.2g} in the {stage}. "
            f"Install the bundle's own runtime (pip install {bundle.folder}/runtime){outside}, or use the "
            "CPU."
        )
    if error > TOLERANCE:
        log.warning("On %s, scores differ from the exported ones by %.1g. Calibrate on it.", device, error)
    return network


def _stop_all(*workers: Worker) -> None:
    for worker in workers:
        worker.stop(_PATIENCE_SECONDS)


def _seconds(time: Any) -> float:
    try:
        return float(time)
    except (TypeError, ValueError):
        raise Fault("clock", f"time is {time!r}. Give seconds as a number.") from None
