"""Between a policy and a position-controlled arm: episodes, the hold, and the ramp out of it."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args, runtime_checkable

from ..errors import UserError
from ..verdict import FaultKind, Verdict
from .episode import log
from .inputs import as_array

if TYPE_CHECKING:
    from .monitor import Monitor

Pose = dict[str, float]
Reaction = Literal["hold", "callback", "log"]

_SHORTEST_RAMP = 0.5
_LONGEST_STEP = 0.05
_RETRY_SECONDS = 1.0


@runtime_checkable
class Arm(Protocol):
    """A position-controlled arm. A pose has each joint's position by name, in the training data's units."""

    def measure(self) -> Pose:
        """Read the joints now."""

    def drive(self, target: Pose) -> Pose | None:
        """Send a command the usual way, and give what went out, if that may have been clipped."""

    def pin(self, target: Pose) -> None:
        """Send it unclipped: a limit relative to the measured pose would let a loaded joint creep."""


class Guard:
    """The loop calls `see` and `command`. The controls may be called from any thread."""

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
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        """Raises `MonitorError` for options that would leave the arm unguarded.

        Args:
            monitor: A loaded one.
            arm: Any object with the methods of `Arm`.
            on_alarm: hold; callback, which leaves the stopping to it; or log.
            callback: Called with each alarm's verdict in a thread of its own, in any mode.
            task: Picks a per-task threshold.
            auto_start: Whether the first step starts an episode. If not, `start_episode` does.
            feed_sent: Whether the training data stores commands after clipping.
            resume_speed: The fastest that a joint closes in on the target after a release, in units a second.
            clock: Seconds. A simulator gives its own.
        """
        _check(monitor, arm, on_alarm, callback, resume_speed)
        monitor.threshold(task)
        self.monitor, self.callback, self.task = monitor, callback, task
        self.release_hint = "call release() on the guard"
        self.watching = False
        self.cause: Verdict | None = None
        """Of the present hold."""
        self._arm, self._on_alarm, self._clock = arm, on_alarm, clock
        self._auto_start = self._armed = auto_start
        self._feed_sent, self._speed = feed_sent, resume_speed
        self._lock = threading.RLock()
        self._seen: Pose = {}
        self._sent: Pose = {}
        self._latched: Pose = {}
        self._ramp: float | None = None
        self._ramped_at = self._alarmed_at = 0.0
        self._alarming = self._unreached = False

    @property
    def supporting(self) -> bool:
        """Whether the arm is held, or has not yet caught up after a hold: it must keep its torque."""
        return self.cause is not None or self._ramp is not None

    def start_episode(self, task: str | None = None) -> None:
        with self._lock:
            self.monitor.reset(self.task if task is None else task)
            if self.supporting:
                self.monitor.resume()
            self.watching, self._alarming, self._armed = True, False, self._auto_start

    def end_episode(self, rearm: bool = False) -> None:
        """With `rearm`, the policy's next step starts an episode, if they start by themselves at all."""
        with self._lock:
            self.monitor.end(whole=not self.supporting)
            self.watching, self._armed = False, rearm and self._auto_start

    def release(self) -> None:
        with self._lock:
            if self.cause is not None:
                self.cause, self._alarming = None, False
                self._ramp, self._ramped_at = 0.0, self._clock()
                self.monitor.resume()
                log.warning("fdjax released the arm.")

    def see(self, frames: Mapping[str, Any], pose: Pose) -> None:
        with self._lock, self._never_raising():
            pose = _numbers(pose)
            self._seen = self._seen | _finite(pose)
            if _finite(pose) != pose:
                reason = f"the measured pose has {_not_finite(pose)}. Check the motors and their calibration."
                self._fail("not finite", reason)
            elif self._is_watching():
                time = None if self._clock is perf_counter else self._clock()
                self._react(self.monitor.observe(frames, pose, time))

    def command(self, target: Pose, watched: bool = True) -> Pose:
        """Gives what was sent in its place. A hold stops the commands that are not `watched` too."""
        with self._lock:
            with self._never_raising():
                return self._pinned() if self.cause is not None else self._driven(_numbers(target), watched)
            return dict(self._latched)

    def wait(self) -> None:
        """The policy has no command ready. The arm keeps its target, and the monitor sees a pause."""
        with self._lock, self._never_raising():
            if self.cause is not None:
                self._pinned()
            elif target := self._sent or self._seen:
                self._arm.pin(target)

    def broke(self, reason: str) -> None:
        """A camera or the bus failed. That holds in every mode: the policy is blind too."""
        self._fail("hardware", reason)

    def _fail(self, kind: FaultKind, reason: str) -> None:
        with self._lock:
            if self.cause is None:
                verdict = self.monitor.fail(kind, reason)
                self._hold(verdict)
                self._call_back(verdict)

    @contextmanager
    def _never_raising(self) -> Iterator[None]:
        """Once the arm is in use. An exception would start a teardown, which cuts the torque."""
        try:
            yield
        except Exception as error:  # Each bus fails with types of its own.
            if not (self._seen or self._sent):
                raise
            if isinstance(error, UserError):
                self._fail("joints" if isinstance(error, _BadPose) else "no episode", str(error))
            else:
                self.broke(f"{error!r}. Check the cables.")

    def _driven(self, target: Pose, watched: bool) -> Pose:
        ramped = self._ramped(target) if _finite(target) == target else target
        if _finite(ramped) != ramped:
            self._fail("not finite", f"the action has {_not_finite(ramped)}. Check the policy.")
        elif not self._feed_sent and watched and self._is_watching():
            self._react(self.monitor.act(ramped))
        if self.cause is not None:
            return dict(self._latched)
        sent = _numbers(self._arm.drive(ramped) or ramped)
        self._sent = self._sent | _finite(sent)
        if self._feed_sent and watched and self._is_watching():
            self._react(self.monitor.act(sent))
        return sent

    def _is_watching(self) -> bool:
        if self._armed and not self.watching:
            self.start_episode()
        return self.watching

    def _react(self, verdict: Verdict) -> None:
        if self.cause is not None:
            return
        if verdict.alarm and self._on_alarm == "hold":
            self._hold(verdict)
        elif verdict.alarm and not self._alarming:
            self._alarmed_at = self._clock()
            log.error("fdjax ALARM, not holding: %s", verdict.reason)
        if verdict.alarm and not self._alarming:
            self._call_back(verdict)
        self._alarming = verdict.alarm
        if verdict.fault and self.cause is None and self._clock() - self._alarmed_at > _RETRY_SECONDS:
            # Nobody will release an arm that is not held, so watching must start again by itself.
            self.monitor.resume()
            self._alarming = False

    def _hold(self, cause: Verdict) -> None:
        pose = self._seen | self._sent
        with suppress(Exception):  # Each bus fails with types of its own.
            pose |= _finite(_numbers(self._arm.measure()))
        # The jaws grip by aiming past the object: their measured position would let go of it.
        self._latched = pose | {name: value for name, value in self._sent.items() if "gripper" in name}
        self.cause, self._ramp, self._unreached = cause, None, False
        self._pinned()
        doing = "is TRYING to hold" if self._unreached else "is HOLDING"
        log.error("fdjax %s the arm: %s\nTo go on: %s", doing, cause.reason, self.release_hint)

    def _pinned(self) -> Pose:
        try:
            if self._latched:
                self._arm.pin(dict(self._latched))
        except Exception as error:  # Raising would start a teardown. The next command tries again.
            if not self._unreached:
                log.error("fdjax could not send the held pose, and keeps trying. Stop the arm: %r", error)
            self._unreached = True
        else:
            if self._unreached:
                log.warning("The held pose has reached the arm.")
            self._unreached = False
        self._sent = dict(self._latched)
        return dict(self._latched)

    def _ramped(self, target: Pose) -> Pose:
        """From the held pose towards the target, which may itself be moving."""
        if self._ramp is None:
            return target
        now, start = self._clock(), target | self._latched
        distance = max((abs(value - start[name]) for name, value in target.items()), default=0.0)
        share = self._ramp + min(now - self._ramped_at, _LONGEST_STEP) / max(
            _SHORTEST_RAMP, distance / self._speed
        )
        self._ramp, self._ramped_at = share if share < 1 else None, now
        return {name: start[name] + min(share, 1) * (value - start[name]) for name, value in target.items()}

    def _call_back(self, verdict: Verdict) -> None:
        def call(callback: Callable[[Verdict], object]) -> None:
            try:
                callback(verdict)
            except Exception:
                log.exception("The alarm's callback failed.")
                with self._lock:
                    if self._on_alarm == "callback" and self.cause is None:
                        self._hold(verdict)

        if self.callback is not None:
            threading.Thread(target=call, args=(self.callback,), name="fdjax callback", daemon=True).start()


class _BadPose(UserError):
    pass


def _numbers(pose: object) -> Pose:
    if not isinstance(pose, dict):
        raise _BadPose(f"A pose is a dictionary of positions by joint name, and not a {type(pose).__name__}.")
    numbers = {}
    for name, value in pose.items():
        try:
            numbers[name] = float(as_array(value).item())
        except (TypeError, ValueError):
            raise _BadPose(f"A pose has one number for each joint, and {name} is {value!r:.200}.") from None
    return numbers


def _finite(pose: Pose) -> Pose:
    return {name: value for name, value in pose.items() if math.isfinite(value)}


def _not_finite(pose: Pose) -> str:
    return ", ".join(f"{value} for {name}" for name, value in pose.items() if not math.isfinite(value))


def _check(monitor: Monitor, arm: Arm, on_alarm: str, callback: object, resume_speed: float) -> None:
    if not isinstance(arm, Arm):
        raise UserError(f"{type(arm).__name__} is no Arm: it needs the methods measure, drive and pin.")
    if on_alarm not in get_args(Reaction):
        raise UserError(f"on_alarm is {on_alarm!r}. Choose hold, callback or log.")
    if on_alarm == "callback" and callback is None:
        raise UserError("on_alarm=callback has nothing to call. Give a callback.")
    if not resume_speed > 0:
        raise UserError(f"resume_speed is {resume_speed}. Give a positive speed.")
    if monitor.log_only and on_alarm != "log":
        raise UserError(
            "A log-only monitor promises not to stop the arm. Give on_alarm=log, or load it to guard."
        )
