"""Between a policy and a position-controlled arm: who drives it, and what an alarm changes about that."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, get_args

from ..errors import UserError
from ..recovery.path import Path
from ..recovery.way_back import Blocked, Pose, WayBack
from ..score.robot import grippers
from ..verdict import FaultKind, Verdict
from .arm import Arm, BadPose, at_rest, finite, not_finite, pose_of
from .journal import log
from .motion import Motion

if TYPE_CHECKING:
    from .monitor import Monitor

Reaction = Literal["hold", "retry", "callback", "log"]
Driver = Literal["policy", "hold", "retry", "person"]

_WATCH_AGAIN_SECONDS = 1.0
# The default speed of a retry, in deviations a second of the joint that the demonstrations moved most.
_RETRY_SPEED = 3.0
_TOLERANCE_SECONDS = 0.15


class Guard:
    """The loop calls `see` and then `command` or `wait`. The controls may be called from any thread."""

    def __init__(
        self,
        monitor: Monitor,
        arm: Arm,
        *,
        on_alarm: Reaction = "hold",
        callback: Callable[[Verdict], object] | None = None,
        task: str = "",
        auto_start: bool = True,
        feed_sent: bool = False,
        resume_speed: float = 30.0,
        reset_policy: Callable[[], object] | None = None,
        tries: int = 3,
        retry_seconds: float | None = None,
        retry_speed: float | None = None,
        tolerance: float | None = None,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        """Raises `MonitorError` for options that would leave the arm unguarded.

        Args:
            monitor: A loaded one.
            arm: Any object with the methods of `Arm`.
            on_alarm: hold; retry; callback, which leaves the stopping to it; or log.
            callback: Called with each alarm's verdict in a thread of its own, in any mode.
            task: Picks a per-task threshold.
            auto_start: Whether the first step starts an episode. If not, `start_episode` does.
            feed_sent: Whether the training data stores commands after clipping.
            resume_speed: The fastest that a joint closes in on the target after a release, in units a second.
            reset_policy: Clears the policy's queue and state. `see` calls it before the policy drives again.
            tries: The retries in an episode, after which an alarm holds.
            retry_seconds: How much motion a retry undoes; inf for all. Default: to the last normal point.
            retry_speed: The fastest that a joint goes back, in units a second. Default: from the training.
            tolerance: How far a joint may lag on the way back. Default: its way in 0.15 s at that speed.
            clock: Seconds. A simulator gives its own.
        """
        speed = _usual_speed(monitor) if retry_speed is None else retry_speed
        _check(monitor, arm, on_alarm, callback)
        _check_positive(
            resume_speed=resume_speed,
            tries=tries,
            retry_speed=speed,
            tolerance=tolerance,
            retry_seconds=retry_seconds,
        )
        if on_alarm == "retry" and (reset_policy is None or speed is None):
            lacking = "reset_policy, which clears the policy's queued actions" if speed else "retry_speed"
            raise UserError(f"on_alarm=retry needs {lacking}.")
        monitor.threshold(task)
        self.monitor, self.callback, self.task = monitor, callback, task
        self.release_hint = "call release() on the guard"
        self.watching = False
        self.driver: Driver = "policy"
        """Whose commands reach the arm. A loop need ask the policy only while it drives."""
        self.cause: Verdict | None = None
        """Of the present hold."""
        self.retries = 0
        """In this episode."""
        self.verdict = Verdict()
        """The newest while the policy drove."""
        self.frames: Mapping[str, Any] = {}
        """The newest, not copied."""
        self._motion, self._on_alarm, self._clock = Motion(arm, resume_speed, clock), on_alarm, clock
        self._auto_start = self._armed = auto_start
        self._feed_sent, self._reset_policy, self._tries = feed_sent, reset_policy, tries
        self._retry_seconds, self._retry_speed, self._tolerance = retry_seconds, speed, tolerance
        self._lock = threading.RLock()
        self._path = Path()
        self._way: WayBack | None = None
        self._alarmed_at = 0.0
        self._alarming = self._stale = self._undisturbed = self._warned = False

    @property
    def supporting(self) -> bool:
        """Whether the arm is held, on its way back, or catching up after a hold: it must keep its torque."""
        return self.driver in ("hold", "retry") or self._motion.ramping

    @property
    def can_retry(self) -> bool:
        return bool(self._reset_policy and self._retry_speed and self._path and self.driver != "retry")

    def start_episode(self, task: str | None = None) -> None:
        with self._lock:
            self._forget_path()
            self.monitor.reset(self.task if task is None else task)
            if self.supporting:
                self.monitor.resume()
            if self.driver == "person":
                self.monitor.suspend()
            self.watching, self._alarming, self._armed = True, False, self._auto_start

    def start_over(self) -> None:
        """Start an episode with an arm that was put in place by other means, as a simulator's reset does."""
        with self._lock:
            self.end_episode()
            self._motion = Motion(self._motion.arm, self._motion.speed, self._clock)
            self.driver, self.cause, self._stale = "policy", None, False
            self.start_episode()

    def end_episode(self, rearm: bool = False) -> None:
        """With `rearm`, the policy's next step starts an episode, if they start by themselves at all."""
        with self._lock:
            self._forget_path()
            self.monitor.end(whole=self.driver == "policy")
            self.watching, self._armed = False, rearm and self._auto_start

    def hold(self, reason: str = "a person stopped it.") -> None:
        """Stop the arm, whoever drives it."""
        with self._lock:
            if self.driver != "hold":
                self._stop(Verdict(alarm=True, reason=reason))
                log.warning("fdjax is HOLDING the arm: %s", reason)

    def release(self) -> None:
        """The policy drives again, after a hold or a hand-over."""
        with self._lock:
            if self.driver in ("hold", "person"):
                self.monitor.resume()
                self._go_on()

    def retry(self, seconds: float | None = None) -> None:
        """Go back to the last normal point, or by `seconds` of motion, and let the policy try again."""
        with self._lock:
            if not self.can_retry:
                log.warning("fdjax cannot retry: that takes a path of this episode, and a policy to reset.")
                return
            assert self._retry_speed is not None
            here, tolerance = self._here(), self._tolerance or _TOLERANCE_SECONDS * self._retry_speed
            self._way = WayBack(
                [here, *self._path.way_back(self._retry_seconds if seconds is None else seconds)],
                self._motion.seen,
                self._retry_speed,
                tolerance,
                self._clock(),
            )
            self._motion.stop()
            self.monitor.suspend()
            self.driver, self.cause, self.retries = "retry", None, self.retries + 1
            log.warning("fdjax is going back, for retry %d.", self.retries)

    def hand_over(self) -> None:
        """From now on the commands are a person's. They are not scored, and `release` ends that."""
        with self._lock:
            if self.driver != "person":
                self._leave_way()
                self._path = Path()
                self.monitor.suspend()
                self.monitor.mark_alarm(false=False, unless_marked=True)
                self._motion.start_ramp()
                self.driver, self.cause = "person", None
                log.warning("fdjax handed the arm over.")

    def dismiss(self) -> None:
        """The last alarm was false. If the arm is held for it, the policy goes on."""
        with self._lock:
            self.monitor.mark_alarm(false=True)
            if self.cause is not None and self.cause.score is not None:
                (self.monitor.excuse if self._undisturbed else self.monitor.resume)()
                self._go_on()

    def see(self, frames: Mapping[str, Any], pose: Pose, state: Any = None) -> None:
        """`state` is for the monitor, if the training data's holds more than the pose."""
        with self._lock, self._never_raising():
            self.frames, pose = frames, pose_of(pose)
            self._motion.seen |= finite(pose)
            if finite(pose) != pose:
                reason = f"the measured pose has {not_finite(pose)}. Check the motors and their calibration."
                self._fail("not finite", reason)
                return
            if self._way is not None and self._way.arrived:
                self._leave_way()
                self.monitor.resume(again=True)
                self.driver, self._alarming, self._stale = "policy", False, True
            if self._stale and self.driver == "policy":
                self._reset()
            if self._is_watching():
                time = None if self._clock is perf_counter else self._clock()
                self._react(self.monitor.observe(frames, pose if state is None else state, time))

    def command(self, target: Pose, watched: bool = True) -> Pose:
        """Gives what was sent in its place. A hold stops the commands that are not `watched` too."""
        with self._lock:
            with self._never_raising():
                if self.driver == "person" or (self.driver == "policy" and not (watched and self._stale)):
                    return self._driven(pose_of(target), watched and self.driver == "policy")
                return self._own_step()
            return dict(self._motion.sent)

    def wait(self) -> None:
        """In place of `command`, if there is none. The policy's arm keeps its target, which is a pause."""
        with self._lock, self._never_raising():
            self._own_step()

    def broke(self, reason: str) -> None:
        """A camera or the bus failed. That holds in every mode: the policy is blind too."""
        self._fail("hardware", reason)

    def _own_step(self) -> Pose:
        if self._way is not None:
            try:
                return self._motion.drive(self._way.step(self._motion.seen, self._clock()))
            except Blocked as blocked:
                self._fail("collision", str(blocked))
                return dict(self._motion.sent)
        return self._motion.hold() if self.driver == "hold" else self._motion.keep()

    def _driven(self, target: Pose, watched: bool) -> Pose:
        driver, ramped = self.driver, self._motion.ramped(target) if finite(target) == target else target
        if finite(ramped) != ramped:
            self._fail("not finite", f"the action has {not_finite(ramped)}. Check the policy.")
        elif not self._feed_sent and watched and self._is_watching():
            self._react(self.monitor.act(ramped))
        if self.driver != driver:
            return self._own_step() if self.driver == "retry" else dict(self._motion.sent)
        if watched:
            self._warn_if_unwatched()
            self._path.add(self._clock(), at_rest(self._motion.seen, self._motion.sent or ramped))
        sent = self._motion.drive(ramped)
        if self._feed_sent and watched and self._is_watching():
            self._react(self.monitor.act(sent))
        return sent

    def _warn_if_unwatched(self) -> None:
        if not (self.watching or self._armed or self._warned):
            log.error("fdjax is NOT watching these commands, since no episode has been started.")
        self._warned = not self.watching

    def _here(self) -> Pose:
        return at_rest(self._motion.seen, self._motion.sent)

    def _is_watching(self) -> bool:
        if self._armed and not self.watching:
            self.start_episode()
        return self.watching

    def _react(self, verdict: Verdict) -> None:
        if self.driver == "retry" and verdict.fault:
            self._hold_now(verdict)
            self._call_back(verdict)
        if self.driver != "policy":
            return
        self.verdict = verdict
        self._path.note(verdict)
        may_retry = self._on_alarm == "retry" and self.can_retry and self.retries < self._tries
        if verdict.alarm and may_retry and not verdict.fault:
            self.retry()
        elif verdict.alarm and self._on_alarm in ("hold", "retry"):
            self._hold_now(verdict)
            self._undisturbed = True
        elif verdict.alarm and not self._alarming:
            self._alarmed_at = self._clock()
            log.error("fdjax ALARM, not holding: %s", verdict.reason)
        if verdict.alarm and not self._alarming:
            self._call_back(verdict)
        self._alarming = verdict.alarm
        if (
            verdict.fault
            and self.driver == "policy"
            and self._clock() - self._alarmed_at > _WATCH_AGAIN_SECONDS
        ):
            # Nobody will release an arm that is not held, so watching must start again by itself.
            self.monitor.resume()
            self._alarming = False

    def _fail(self, kind: FaultKind, reason: str) -> None:
        with self._lock:
            if self.driver != "hold":
                verdict = self.monitor.fail(kind, reason)
                self._hold_now(verdict)
                self._call_back(verdict)

    def _stop(self, cause: Verdict) -> None:
        """The loop's next call sends the hold: a bus serves one thread."""
        self._leave_way()
        self._motion.stop()
        self.monitor.suspend()
        self.driver, self.cause, self._undisturbed = "hold", cause, False

    def _hold_now(self, cause: Verdict) -> None:
        self._stop(cause)
        self._motion.hold()
        doing = "is TRYING to hold" if self._motion.unreached else "is HOLDING"
        log.error("fdjax %s the arm: %s\nTo go on: %s", doing, cause.reason, self.release_hint)

    def _go_on(self) -> None:
        self._motion.start_ramp()
        self.driver, self.cause, self._alarming = "policy", None, False
        self._stale = self._reset_policy is not None
        log.warning("fdjax released the arm.")

    def _reset(self) -> None:
        assert self._reset_policy is not None
        try:
            self._reset_policy()
        except Exception as error:  # The caller's own code.
            self._fail("worker", f"reset_policy failed with {error!r}.")
        self._stale = False

    def _leave_way(self) -> None:
        if self._way is not None:
            self._path.drop(self._way.passed)
        self._way = None

    def _forget_path(self) -> None:
        if self.driver == "retry":
            self.hold("the episode ended on the way back.")
        self._path, self.retries, self._undisturbed = Path(), 0, False

    @contextmanager
    def _never_raising(self) -> Iterator[None]:
        """Once the arm is in use. An exception would start a teardown, which cuts the torque."""
        try:
            yield
        except Exception as error:  # Each bus fails with types of its own.
            if not (self._motion.seen or self._motion.sent):
                raise
            if isinstance(error, UserError):
                self._fail("joints" if isinstance(error, BadPose) else "no episode", str(error))
            else:
                self.broke(f"{error!r}. Check the cables.")

    def _call_back(self, verdict: Verdict) -> None:
        def call(callback: Callable[[Verdict], object]) -> None:
            try:
                callback(verdict)
            except Exception:
                log.exception("The alarm's callback failed.")
                with self._lock:
                    if self._on_alarm == "callback" and self.driver == "policy":
                        self._stop(verdict)
                        log.error("fdjax is HOLDING the arm. To go on: %s", self.release_hint)

        if self.callback is not None:
            threading.Thread(target=call, args=(self.callback,), name="fdjax callback", daemon=True).start()


def _usual_speed(monitor: Monitor) -> float | None:
    """In the robot's own units, whatever they are. A probe alone knows no joints."""
    robot = monitor.manifest.joints.rig or monitor.manifest.robot
    jaws = grippers(robot.state_names)
    spreads = [spread for joint, spread in enumerate(robot.state_scale) if joint not in jaws]
    return _RETRY_SPEED * max(spreads) if spreads else None


def _check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value <= math.inf:
            raise UserError(f"{name} is {value}. Give a positive number.")


def _check(monitor: Monitor, arm: Arm, on_alarm: str, callback: object) -> None:
    if not isinstance(arm, Arm):
        raise UserError(f"{type(arm).__name__} is no Arm: it needs the methods measure, drive and pin.")
    if on_alarm not in get_args(Reaction):
        raise UserError(f"on_alarm is {on_alarm!r}. Choose hold, retry, callback or log.")
    if on_alarm == "callback" and callback is None:
        raise UserError("on_alarm=callback has nothing to call. Give a callback.")
    if monitor.log_only and on_alarm != "log":
        raise UserError(
            "A log-only monitor promises not to stop the arm. Give on_alarm=log, or load it to guard."
        )
