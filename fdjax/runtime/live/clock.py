"""Whether the times that a loop gives can be those of its frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

import numpy as np

from ..verdict import Fault

_STEPS = 8
# Frames a second. A simulator that gives its own time may render faster than any camera.
_FASTEST_CAMERA, _FASTEST_SIMULATOR = 130, 500


class ClockCheck:
    """On a clock that stands or crawls no tick falls due, and nothing would ever be scored."""

    def __init__(self) -> None:
        self._new_at: deque[float] = deque(maxlen=_STEPS + 1)
        self._stepped_at: deque[float] = deque(maxlen=_STEPS)
        self._last: list[bytes] = []

    def step(self, time: float, sensed: Sequence[np.ndarray], is_wall_clock: bool) -> None:
        """For each frame that follows a command."""
        self._stepped_at.append(time)
        if len(self._stepped_at) == _STEPS and self._stepped_at[0] == time:
            raise Fault(
                "clock",
                f"time has stood at {time} for {_STEPS} steps. Give time= in seconds, as a Python float: "
                "float32 cannot hold the seconds since 1970.",
            )
        # A fast loop may hand over a slow camera's frame many times.
        samples = [part.flat[:: part.size // 251 + 1].tobytes() for part in sensed]
        if samples == self._last:
            return
        self._last = samples
        self._new_at.append(time)
        span, fastest = time - self._new_at[0], _FASTEST_CAMERA if is_wall_clock else _FASTEST_SIMULATOR
        if len(self._new_at) > _STEPS and span * fastest < _STEPS:
            fix = (
                "A simulator or a replay must give its own time="
                if is_wall_clock
                else "Give time= in seconds"
            )
            raise Fault(
                "clock", f"{_STEPS} new frames came in {span:.2g} s, faster than from a camera. {fix}."
            )
