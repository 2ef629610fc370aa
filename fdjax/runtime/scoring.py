"""One tick after another to verdicts, over a history of bounded length."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .bundle import Bundle
from .conformal import Threshold
from .inputs import Units
from .readout import MEMORY_STEPS, MEMORY_TICKS
from .timeline import Interval
from .trace import Stream, Trace
from .twin.network import Network
from .verdict import Fault, Verdict
from .views import CHECKED_TICKS, check_views
from .windows import cut_windows

if TYPE_CHECKING:
    from jaxtyping import Float


class Scoring:
    """Of one episode."""

    def __init__(self, bundle: Bundle, network: Network, threshold: Threshold | None, views: bool) -> None:
        self._bundle, self._network, self._threshold = bundle, network, threshold
        self._views_unchecked = views
        self._step = 0
        self._begin()

    def tick(
        self,
        time: float,
        frames: Sequence[np.ndarray],
        state: Float[np.ndarray, "joint"],
        interval: Interval | None,
    ) -> Verdict | None:
        """None until the history holds a window. A tick without an `interval` begins a new history."""
        manifest, shape = self._bundle.manifest, self._bundle.manifest.architecture
        if interval is None:
            self._begin()
        else:
            self._commands.append(interval.resampled(manifest.substeps, manifest.body.absolute))
        self._units.check(state, self._commands[-1] if self._commands else None)
        latents = self._network.embed(frames)
        if not np.isfinite(latents).all():
            raise Fault("not finite", "a frame's latents are not finite. Check the features and the device.")
        self._latents.append(latents)
        self._states.append(state)
        if self._views_unchecked and len(self._states) == CHECKED_TICKS:
            try:
                check_views(self._bundle, self._stream())
            except Fault:
                # A view is compared with those from like poses, so other units make it look wrong too.
                self._units.judge(small_too=True)
                raise
            self._views_unchecked = False
        if len(self._states) <= shape.lead:
            return None
        stream, start = self._stream(), np.array(len(self._states) - 1 - shape.lead)
        window = cut_windows(stream, start, shape.history, shape.horizon, manifest.body)
        self._evidence.append(self._network.evidence(window))
        surprise, latitude = map(np.stack, zip(*self._evidence, strict=True))
        reading = self._bundle.readout.read(Trace(stream, surprise, latitude), steps=1, midway=self._midway)
        return self._judge(Verdict(float(reading.scores[-1]), channel=reading.channels[-1], time=time))

    def _begin(self) -> None:
        self._midway = self._step > 0
        length = max(MEMORY_TICKS, self._bundle.manifest.architecture.lead + MEMORY_STEPS)
        self._latents: deque[np.ndarray] = deque(maxlen=length)
        self._states: deque[np.ndarray] = deque(maxlen=length)
        self._commands: deque[np.ndarray] = deque(maxlen=length - 1)
        self._evidence: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY_STEPS)
        self._units = Units(self._bundle.manifest)

    def _stream(self) -> Stream:
        states = np.stack(self._states)
        origins = self._bundle.manifest.body.origins(states)
        return Stream(tuple(np.stack(self._latents, axis=1)), np.stack(self._commands), origins, states)

    def _judge(self, verdict: Verdict) -> Verdict:
        if verdict.score is None or not math.isfinite(verdict.score):
            raise Fault(
                "not finite", f"the score is {verdict.score}. Check the joints' values and the device."
            )
        self._step += 1
        if (band := self._threshold) is None:
            return verdict
        at = min(self._step, len(band.centre)) - 1
        now = replace(band, centre=band.centre[at : at + 1], spread=band.spread[at : at + 1])
        level, alarm = float(now.levels(1)[0]), bool(now.alarms(np.array([verdict.score]))[0])
        reason = f"{verdict.channel} scored {verdict.score:.3g}, above the threshold {level:.3g}"
        return replace(verdict, alarm=alarm, threshold=level, reason=reason if alarm else "")
