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
from ..score.ensemble import EnsembleState
from ..score.members import Ticks
from ..score.trace import Evidence
from ..score.trajectory import Trajectory
from ..score.windows import cut_windows
from ..torch_models.network import Network
from ..verdict import Fault, Verdict, alarm_reason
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
        self._ensemble, self._members = bundle.ensemble, EnsembleState(bundle.ensemble, task)
        self._camera = _CameraScoring(bundle, network, views) if network else None
        self._threshold, self._step = threshold, 0

    def tick(self, sight: Sight, interval: Interval | None) -> Verdict | None:
        """None until the camera model has a window. A tick without an `interval` begins its history anew."""
        latents, levels = self._camera.tick(sight, interval) if self._camera else ((), {})
        features = {name: vector[None] for name, vector in sight.features.items()}
        members = self._members.member_scores(Ticks(latents, sight.state[None], features))
        if levels is None:
            return None
        fused = self._ensemble.fuse(members, levels)
        verdict = Verdict(float(fused.scores[0]), channel=fused.top[0], time=sight.time)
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
        reason = (
            alarm_reason(verdict.channel, verdict.score, level, self._explain(verdict.channel))
            if alarm
            else ""
        )
        return replace(verdict, alarm=alarm, threshold=level, reason=reason)

    def _explain(self, name: str) -> str:
        if self._camera is None or name in self._ensemble.members:
            return self._ensemble.members[name].explanation
        return self._camera.explain(name)


class _CameraScoring:
    def __init__(self, bundle: Bundle, network: Network, views: bool) -> None:
        self._bundle, self._network, self._views_unchecked = bundle, network, views
        self._spec, self._readout = bundle.camera_model, bundle.readout
        self._ticks, self._has_scored = 0, False
        self._begin()

    def tick(
        self, sight: Sight, interval: Interval | None
    ) -> tuple[tuple[np.ndarray, ...], dict[str, np.ndarray] | None]:
        """Each camera's latents of this tick, and the channels' levels once the history holds a window."""
        if interval is None:
            self._begin()
        else:
            self._commands.append(interval.resampled(self._spec.substeps, self._spec.robot.absolute))
        self._units.check(sight.state, self._commands[-1] if self._commands else None)
        latents = self._network.embed(sight.frames)
        if not np.isfinite(latents).all():
            raise Fault("not finite", "a frame's latents are not finite. Check the features and the device.")
        self._latents.append(latents)
        self._states.append(sight.state)
        self._ticks += 1
        if self._views_unchecked and len(self._states) == CHECKED_TICKS:
            try:
                check_views(self._bundle, self._trajectory())
            except Fault:
                # A view is compared with those from like poses, so other units make it look wrong too.
                self._units.judge(small_too=True)
                raise
            self._views_unchecked = False
        ready = len(self._states) > self._spec.architecture.lead
        return tuple(latents[:, None]), self._read() if ready else None

    def explain(self, name: str) -> str:
        return self._readout.explain(name, self._trajectory(), self._stacked_evidence(), self._start)

    def _read(self) -> dict[str, np.ndarray]:
        shape, trajectory = self._spec.architecture, self._trajectory()
        start = np.array(len(self._states) - 1 - shape.lead)
        window = cut_windows(trajectory, start, shape.history, shape.horizon, self._spec.robot)
        self._evidence.append(self._network.evidence(window))
        self._has_scored = True
        return self._readout.read(trajectory, self._stacked_evidence(), 1, self._start).levels

    def _begin(self) -> None:
        # After a hold, the next frames are not the episode's opening ones.
        self._ticks = self._ticks if self._has_scored else 0
        length = max(self._readout.history, self._spec.architecture.lead + 1, CHECKED_TICKS)
        self._latents: deque[np.ndarray] = deque(maxlen=length)
        self._states: deque[np.ndarray] = deque(maxlen=length)
        self._commands: deque[np.ndarray] = deque(maxlen=length - 1)
        self._evidence: deque[Evidence] = deque(maxlen=self._readout.history)
        self._units = Units(self._spec)

    @property
    def _start(self) -> int:
        return self._ticks - len(self._states)

    def _stacked_evidence(self) -> Evidence:
        return Evidence(*map(np.stack, zip(*self._evidence, strict=True)))

    def _trajectory(self) -> Trajectory:
        states, latents = np.stack(self._states), tuple(np.stack(self._latents, axis=1))
        return Trajectory(latents, np.stack(self._commands), self._spec.robot.origins(states), states)
