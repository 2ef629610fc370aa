"""What a guard sends to its arm: a target, the held pose, or the ramp from the one to the other."""

from collections.abc import Callable
from contextlib import suppress

from ..recovery.way_back import Pose
from .arm import Arm, at_rest, finite, pose_of
from .journal import log

_SHORTEST_RAMP = 0.5
_LONGEST_STEP = 0.05


class Motion:
    def __init__(self, arm: Arm, ramp_speed: float, clock: Callable[[], float]) -> None:
        self.seen: Pose = {}
        self.sent: Pose = {}
        self.unreached = False
        """Whether the held pose could not be sent."""
        self.arm, self.speed, self._clock = arm, ramp_speed, clock
        self._latched: Pose | None = None
        self._ramp: tuple[Pose, float, float] | None = None

    @property
    def ramping(self) -> bool:
        return self._ramp is not None

    def drive(self, target: Pose) -> Pose:
        sent = pose_of(self.arm.drive(target) or target)
        self.sent = self.sent | finite(sent)
        return sent

    def keep(self) -> Pose:
        """Sends the last target again."""
        if target := self.sent or self.seen:
            self.arm.pin(dict(target))
        return dict(target)

    def stop(self) -> None:
        """The next `hold` latches the pose anew. This touches no bus, so any thread may call it."""
        self._latched, self._ramp, self.unreached = None, None, False

    def hold(self) -> Pose:
        """Never raises, which would start a teardown. The next call tries again."""
        if self._latched is None:
            measured = self.seen | self.sent
            with suppress(Exception):  # Each bus fails with types of its own.
                measured |= finite(pose_of(self.arm.measure()))
            self._latched = at_rest(measured, self.sent)
        self.sent = dict(self._latched)
        try:
            self.keep()
        except Exception as error:
            if not self.unreached:
                log.error("fdjax could not send the held pose, and keeps trying. Stop the arm: %r", error)
            self.unreached = True
        else:
            if self.unreached:
                log.warning("The held pose has reached the arm.")
            self.unreached = False
        return dict(self._latched)

    def start_ramp(self) -> None:
        self._ramp = dict(self.sent), 0.0, self._clock()

    def ramped(self, target: Pose) -> Pose:
        """From the last pose sent towards the target, which may itself be moving."""
        if self._ramp is None:
            return target
        (origin, share, then), now = self._ramp, self._clock()
        start = target | origin
        distance = max((abs(value - start[name]) for name, value in target.items()), default=0.0)
        share += min(now - then, _LONGEST_STEP) / max(_SHORTEST_RAMP, distance / self.speed)
        self._ramp = (origin, share, now) if share < 1 else None
        return {name: start[name] + min(share, 1) * (value - start[name]) for name, value in target.items()}
