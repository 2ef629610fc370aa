"""Live frames and commands, brought to the model's ticks as a recording of them would be.

The clock here counts moving time. It stands still while no commands come, so the history survives a pause,
and the pause looks like neither a stall nor a frozen camera.
"""

from __future__ import annotations

import math
from collections import deque
from statistics import fmean, median_low
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..score.actions import resample_commands
from ..verdict import Fault

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

MAX_GAP_TICKS = 2.5
"""The longest gap between frames while commands flow. A loop at the model's rate may lose one frame."""

_SLOWEST_TICKS = 1.25
_PAUSED_BEYOND = 1.5
_USUAL_PACE = 1 / 30
_MAX_COMMANDS = 1000
_ROUNDING = 1e-6
_JITTER = 1e-5


class Interval(NamedTuple):
    """The commands from one tick to the next. They share it equally, as the rows of a dataset do."""

    previous: Float[np.ndarray, "action"] | None
    commands: list[Float[np.ndarray, "action"]]

    def resampled(
        self, substeps: int, absolute: Bool[np.ndarray, "action"]
    ) -> Float[np.ndarray, "substep action"]:
        commands = np.stack(self.commands if self.previous is None else [self.previous, *self.commands])
        count = len(self.commands)
        edges = np.arange(count - len(commands), count + 1.0)
        return resample_commands(commands, edges, np.array([0.0, count]), substeps, absolute)[0]


class Timeline:
    def __init__(self, rate: float) -> None:
        self.max_gap = MAX_GAP_TICKS / rate
        self.started = False
        """Whether a command has followed a frame. The last frame before that is the first tick."""
        self.idle = 0.0
        """Seconds of frames since a command."""
        self._tick = self._ahead = 1 / rate
        self._seen: float | None = None
        self._counted = self._commanded = self._first_sent = 0.0
        self._unseen = 0
        self._previous: Float[np.ndarray, "action"] | None = None
        self._commands: list[Float[np.ndarray, "action"]] = []
        self._periods: deque[float] = deque(maxlen=30)
        self._paces: deque[float] = deque(maxlen=9)
        self._slow: deque[bool] = deque(maxlen=7)

    @property
    def commanded(self) -> bool:
        """Whether a command has come since the last frame."""
        return self._unseen > 0

    def command(self, action: Float[np.ndarray, "action"], now: float) -> None:
        """`now` is on the machine's clock. It matters only until the loop's own pace is known."""
        if not self._unseen:
            self._first_sent = now
        self._unseen += 1
        if self._paces or now - self._first_sent > self.max_gap:
            self._check_gap()
        if self._seen is not None:
            self.started = True
            self._commands.append(action)
        if len(self._commands) > _MAX_COMMANDS:
            raise Fault("clock", f"{_MAX_COMMANDS} commands came within one tick. Give time= in seconds.")

    def frame(self, time: float) -> Interval | None:
        """If this frame is a tick after the first: the commands since the last."""
        if not math.isfinite(time) or (self._seen is not None and time < self._seen):
            raise Fault("clock", f"time went from {self._seen} to {time}. Give time= from a monotonic clock.")
        if self._seen is None or not self.started:
            self.idle += 0.0 if self._seen is None else time - self._seen
            self._seen = self._counted = self._commanded = time
            self._unseen = 0
            return None
        if time == self._seen:
            return None
        moved = (
            self._after_commands(time, time - self._seen) if self._unseen else self._without_commands(time)
        )
        self._seen = time
        if moved is None:
            return None
        self._counted = time
        if not self._is_tick(moved):
            return None
        interval = Interval(self._previous, self._commands)
        self._previous, self._commands = self._commands[-1], []
        return interval

    @property
    def _pace(self) -> float:
        """The usual seconds per command."""
        return median_low(self._paces) if self._paces else min(_USUAL_PACE, self._tick)

    def _after_commands(self, time: float, gap: float) -> float:
        """The moving time up to this frame."""
        if gap > self.max_gap + _ROUNDING:
            self._check_gap()
        span, count = time - self._commanded, self._unseen
        self._commanded, self._unseen, self.idle = time, 0, 0.0
        self._slow.append(gap > _SLOWEST_TICKS * self._tick or span > self.max_gap + _ROUNDING)
        if sum(self._slow) > 3:
            raise Fault(
                "slow loop",
                f"frames or commands come too seldom, lately every {span:.2f} s, where the model takes "
                f"{1 / self._tick:g} a second. Run the loop faster, or train with a lower --data.rate.",
            )
        if span <= self.max_gap + _ROUNDING:
            self._paces.append(span / count)
        moved, usual = time - self._counted, count * self._pace
        return moved if moved <= _PAUSED_BEYOND * usual else usual

    def _without_commands(self, time: float) -> float | None:
        """The same; None in a pause. Where frames outnumber commands, the last command is still in force."""
        self.idle = time - self._commanded
        if self.idle > 0.9 * self._pace:
            return None
        if self._commands:
            self._commands.append(self._commands[-1])
        elif self._previous is not None:
            self._commands.append(self._previous)
        return time - self._counted

    def _check_gap(self) -> None:
        blind = (self._unseen - 1) * self._pace + min(self._pace, self._tick)
        if blind > self.max_gap + _ROUNDING:
            raise Fault(
                "frame gap",
                f"{self._unseen} commands, about {blind:.2f} s of motion, came without a frame, and the "
                f"limit is {self.max_gap:g} s. Call observe() at every control step, not once per chunk.",
            )

    def _is_tick(self, moved: float) -> bool:
        """Whether this frame is nearer to the next tick than the next frame will be."""
        self._periods.append(moved)
        period = fmean(self._periods)
        ratio = self._tick / period
        frames = max(round(ratio), 1)
        uneven = len(self._periods) >= 6 and max(self._periods) - min(self._periods) > _JITTER
        # A real loop near a multiple of the rate is recorded as exactly that multiple: count its frames.
        counting = uneven and abs(ratio - frames) < min(0.08 * frames, 0.3)
        if counting:
            moved, period = max(round(moved / period), 1) * self._tick / frames, self._tick / frames
        self._ahead -= moved
        if self._ahead > period / 2 + _ROUNDING:
            return False
        if counting:
            self._ahead = self._tick
        while self._ahead <= period / 2 + _ROUNDING:
            self._ahead += self._tick
        return True
