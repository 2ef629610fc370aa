"""One tick after another to verdicts, over a history of bounded length."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..bundle.folder import Bundle
from ..score.conformal import Threshold
from ..score.ensemble import WORLD_MODEL, EnsembleState
from ..score.members import MemberScores, Ticks
from ..score.readout import MEMORY_STEPS, MEMORY_TICKS, Reading
from ..score.trace import Trace
from ..score.trajectory import Trajectory
from ..score.windows import cut_windows
from ..torch_models.network import Network
from ..verdict import Fault, Verdict
from .inputs import Units
from .timeline import Interval
from .views import CHECKED_TICKS, check_views

if TYPE_CHECKING:
    from jaxtyping import Float


class Sight(NamedTuple):
    time: float
    frames: Sequence[np.ndarray]
    state: Float[np.ndarray, "joint"]
    features: Mapping[str, Float[np.ndarray, "_feature"]]


class Scoring:
    """Of one episode. The members remember all of it, also across a hold."""

    def __init__(
        self, bundle: Bundle, network: Network | None, task: str, threshold: Threshold | None, views: bool
    ) -> None:
        self._ensemble, self._ensemble_state = bundle.ensemble, EnsembleState(bundle.ensemble, task)
        self._world = _WorldScoring(bundle, network, views) if network else None
        self._threshold, self._step = threshold, 0

    def tick(self, sight: Sight, interval: Interval | None) -> Verdict | None:
        """None until the world model has a window. A tick without an `interval` begins its history anew."""
        latents, reading = self._world.tick(sight, interval) if self._world else ((), None)
        features = {name: vector[None] for name, vector in sight.features.items()}
        member_scores = self._ensemble_state.member_scores(Ticks(latents, sight.state[None], features))
        if reading is not None:
            member_scores[WORLD_MODEL] = MemberScores(reading.scores)
        elif self._world:
            return None
        fused = self._ensemble.fuse(member_scores, reading.channels if reading else ())
        verdict = Verdict(float(fused.scores[0]), channel=fused.channels[0], time=sight.time)
        if fused.progress is not None and fused.done is not None:
            verdict = replace(verdict, progress=float(fused.progress[0]), done=bool(fused.done[0]))
        return self._judge(verdict)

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


class _WorldScoring:
    def __init__(self, bundle: Bundle, network: Network, views: bool) -> None:
        self._bundle, self._network, self._views_unchecked = bundle, network, views
        self._has_scored = False
        self._begin()

    def tick(self, sight: Sight, interval: Interval | None) -> tuple[tuple[np.ndarray, ...], Reading | None]:
        """Each camera's latents of this tick, and its reading once the history holds a window."""
        manifest = self._bundle.manifest
        if interval is None:
            self._begin()
        else:
            self._commands.append(interval.resampled(manifest.substeps, manifest.body.absolute))
        self._units.check(sight.state, self._commands[-1] if self._commands else None)
        latents = self._network.embed(sight.frames)
        if not np.isfinite(latents).all():
            raise Fault("not finite", "a frame's latents are not finite. Check the features and the device.")
        self._latents.append(latents)
        self._states.append(sight.state)
        if self._views_unchecked and len(self._states) == CHECKED_TICKS:
            try:
                check_views(self._bundle, self._trajectory())
            except Fault:
                # A view is compared with those from like poses, so other units make it look wrong too.
                self._units.judge(small_too=True)
                raise
            self._views_unchecked = False
        return tuple(latents[:, None]), self._read() if len(
            self._states
        ) > manifest.architecture.lead else None

    def _read(self) -> Reading:
        shape = self._bundle.manifest.architecture
        trajectory, start = self._trajectory(), np.array(len(self._states) - 1 - shape.lead)
        window = cut_windows(trajectory, start, shape.history, shape.horizon, self._bundle.manifest.body)
        self._evidence.append(self._network.evidence(window))
        surprise, log_std = map(np.stack, zip(*self._evidence, strict=True))
        self._has_scored = True
        return self._bundle.readout.read(Trace(trajectory, surprise, log_std), steps=1, midway=self._midway)

    def _begin(self) -> None:
        self._midway = self._has_scored
        length = max(MEMORY_TICKS, self._bundle.manifest.architecture.lead + MEMORY_STEPS)
        self._latents: deque[np.ndarray] = deque(maxlen=length)
        self._states: deque[np.ndarray] = deque(maxlen=length)
        self._commands: deque[np.ndarray] = deque(maxlen=length - 1)
        self._evidence: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY_STEPS)
        self._units = Units(self._bundle.manifest)

    def _trajectory(self) -> Trajectory:
        states = np.stack(self._states)
        origins = self._bundle.manifest.body.origins(states)
        return Trajectory(tuple(np.stack(self._latents, axis=1)), np.stack(self._commands), origins, states)
