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
from ..records.thresholds import current_calibration
from ..score.conformal import Threshold
from ..torch_models.network import Network
from ..verdict import Fault, FaultKind, Verdict
from .clock import ClockCheck
from .episode import LiveEpisode, Mailbox, log
from .inputs import Stillness, read_features, read_frames, read_joints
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
            records: The folder for logs, alarms and thresholds made on the robot. Default: BUNDLE/robot.
            clock: Seconds, for frames that come without a time.
            plugins: The outside code that the bundle may import: modules, `module:Name`s or .py files.
        """
        opened = Bundle.open(bundle, records, plugins)
        if not (0 < max_delay < math.inf and threads >= 1):
            raise UserError(f"max_delay is {max_delay} and threads is {threads}. Both must be positive.")
        if not max_pause > 0:
            raise UserError(f"max_pause is {max_pause}. Give a positive number of seconds.")
        if current_calibration(opened) is None:
            if not log_only:
                raise UserError(
                    f"{bundle} has no threshold, so it cannot guard. Record successes with log_only=True (in "
                    "LeRobot, --robot.on_alarm=log), then run `fdjax-robot mark` and `fdjax-robot calibrate`."
                )
            log.warning(
                "%s has no threshold: it logs scores and reports faults, but raises no alarm.", bundle
            )
        check_writable(opened.records)
        network = _checked_network(opened, device) if opened.manifest.cameras else None
        worker = Worker(threads if threaded else 0)
        return cls(opened, network, worker, log_only, max_delay, max_pause, check_views, clock)

    def __init__(
        self,
        bundle: Bundle,
        network: Network | None,
        worker: Worker,
        log_only: bool,
        max_delay: float,
        max_pause: float,
        check_views: bool,
        clock: Callable[[], float],
    ) -> None:
        self.bundle, self.network, self.manifest = bundle, network, bundle.manifest
        self.calibration = current_calibration(bundle)
        self._worker, self.log_only, self._check_views, self._clock = worker, log_only, check_views, clock
        self._max_backlog = math.ceil(max_delay * self.manifest.rate) + 1
        self._max_pause, self._submitted, self._done = max_pause, 0, 0
        self._lock = threading.RLock()
        self._episode: LiveEpisode | None = None
        self._first: Sight | None = None
        self._commanded_at: float
        self._stop = weakref.finalize(self, worker.stop, _PATIENCE_SECONDS)
        self._begin()

    def reset(self, task: str | None = None) -> None:
        """An episode starts, and the last one has ended whole. `task` picks a per-task threshold."""
        if not self._stop.alive:
            raise UserError("This monitor is closed. Load it again.")
        scoring = Scoring(
            self.bundle,
            self.network,
            task or "",
            self.threshold(task or ""),
            self._check_views,
            self.log_only,
        )
        with self._lock:
            self.end()
            self._worker.revive()
            self._episode = LiveEpisode(self.bundle, scoring, task or "", self.log_only)
            self._begin()

    def threshold(self, task: str = "") -> Threshold | None:
        """None only where the monitor logs, and there is none yet for `task`."""
        if self.calibration is None:
            return None
        if self.log_only and self.calibration.per_task and task not in self.calibration.thresholds:
            return None
        return self.calibration.threshold(task)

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
            if self._episode is not None and self._mailbox.fault is None:
                robot = self.manifest.robot
                try:
                    command = read_joints(action, robot.action_names, len(robot.anchors), "action")
                    self._check_pause(self._clock() - self._commanded_at)
                    self._commanded_at = self._clock()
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

    def resume(self) -> None:
        """After a hold or a fault: watch the same episode on, with a new history."""
        with self._lock:
            if self._episode is not None:
                self._worker.revive()
                self._worker.submit(self._episode.resumed)
                self._begin()

    def end(self, whole: bool = True) -> None:
        """The episode is over; homing and resetting the scene may follow. Only a `whole` one calibrates."""
        with self._lock:
            if self._episode is not None:
                self._worker.submit(partial(self._episode.finish, whole))
            self._episode = None

    def wait(self, timeout: float = _PATIENCE_SECONDS) -> bool:
        """Whether the threaded form has caught up within `timeout` seconds. For replays faster than life."""
        return self._worker.wait(timeout)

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
        self._kept_at = -math.inf
        self._clock_check, self._commanded_at, self._seen_at = ClockCheck(), math.inf, math.inf

    def _check_pause(self, seconds: float) -> None:
        """A good verdict must not outlive the policy. After an alarm, a pause is the hold."""
        if seconds > self._max_pause and self._timeline.started and not self._latest.alarm:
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

        if self._mailbox.fault is None:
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


def _seconds(time: Any) -> float:
    try:
        return float(time)
    except (TypeError, ValueError):
        raise Fault("clock", f"time is {time!r}. Give seconds as a number.") from None
