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
from ..score.pooling import Combined, largest, pooled
from ..score.reading import Reading
from ..score.readout import Memories
from ..score.trace import Evidence
from ..score.trajectory import Trajectory
from ..torch_models.network import Network
from ..verdict import Fault, Verdict, alarm_reason
from .inputs import Units
from .timeline import Interval
from .views import CHECKED_TICKS, Comparing, check_views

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
        self,
        bundle: Bundle,
        network: Network | None,
        task: str,
        threshold: Threshold | None,
        views: bool,
        log_only: bool,
    ) -> None:
        self._ensemble, self._members = bundle.ensemble, EnsembleState(bundle.ensemble, task)
        self.comparing = Comparing(bundle, views, joints=log_only)
        self._camera = _CameraScoring(bundle, network, views, self.comparing) if network else None
        self._threshold, self._step, self._pooled = threshold, 0, bundle.manifest.pooled
        self._before: Combined | None = None
        self._alarmed = False

    def tick(self, sight: Sight, interval: Interval | None) -> Verdict | None:
        """None until the camera model has a window. A tick without an `interval` begins its history anew."""
        latents, reading = self._camera.tick(sight, interval) if self._camera else ((), None)
        features = {name: vector[None] for name, vector in sight.features.items()}
        members = self._members.member_scores(Ticks(latents, sight.state[None], features))
        if self._camera and reading is None:
            self._before = None
            return None
        levels, progress, done = self._ensemble.fuse(members, reading)
        units = self._threshold.units if self._threshold else ()
        combined = self._before = pooled(levels, units, self._before) if self._pooled else largest(levels)
        verdict = Verdict(
            float(combined.scores[0]),
            channel=combined.top[0],
            time=sight.time,
            progress=None if progress is None else float(progress[0]),
            done=done is not None and bool(done[0]),
            channels={name: float(values[0]) for name, values in levels.items()},
        )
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
        self._alarmed |= alarm
        done = verdict.done and not (self._alarmed and verdict.progress is None)
        return replace(verdict, done=done, alarm=alarm, threshold=level, reason=reason)

    def _explain(self, name: str) -> str:
        if self._camera is None or name in self._ensemble.members:
            return self._ensemble.members[name].explanation
        return self._camera.explain(name)


class _CameraScoring:
    def __init__(self, bundle: Bundle, network: Network, views: bool, comparing: Comparing) -> None:
        self._bundle, self._network, self._views_unchecked = bundle, network, views
        self._spec, self._readout = bundle.camera_model, bundle.readout
        self._comparing, self._ticks, self._has_scored = comparing, 0, False
        self._begin()

    def tick(self, sight: Sight, interval: Interval | None) -> tuple[tuple[np.ndarray, ...], Reading | None]:
        """Each camera's latents of this tick, and the channels' levels once the history holds a window."""
        if interval is None:
            self._begin()
        else:
            self._commands.append(interval.resampled(self._spec.substeps, self._spec.robot.absolute))
        self._units.check(sight.state, self._commands[-1] if self._commands else None)
        latents = self._network.embed([*sight.frames, *self._comparing.undone()])
        if not np.isfinite(latents).all():
            raise Fault("not finite", "a frame's latents are not finite. Check the features and the device.")
        self._comparing.add(sight.frames, sight.state, latents)
        latents = latents[: len(sight.frames)]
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
        ready = len(self._states) > (1 if self._readout.pooled else self._spec.architecture.lead)
        return tuple(latents[:, None]), self._read() if ready else None

    def explain(self, name: str) -> str:
        evidence = Evidence.joined(self._evidence)
        return self._readout.explain(name, self._trajectory(), evidence, self._start, self._memories)

    def _read(self) -> Reading:
        trajectory = self._trajectory()
        surprise, log_std, pose = self._network.evidence(self._bundle.last_window(trajectory))
        self._evidence.append(Evidence(surprise[None], log_std[None], None if pose is None else pose[None]))
        self._has_scored = True
        return self._readout.read(trajectory, Evidence.joined(self._evidence), 1, self._start, self._memories)

    def _begin(self) -> None:
        # After a hold, the next frames are not the episode's opening ones.
        self._ticks = self._ticks if self._has_scored else 0
        length = max(
            self._readout.history, self._spec.architecture.lead + 1 + self._readout.pooled, CHECKED_TICKS
        )
        self._latents: deque[np.ndarray] = deque(maxlen=length)
        self._states: deque[np.ndarray] = deque(maxlen=length)
        self._commands: deque[np.ndarray] = deque(maxlen=length - 1)
        self._evidence: deque[Evidence] = deque(maxlen=self._readout.history)
        self._memories: Memories = {}
        self._units = Units(self._spec)

    @property
    def _start(self) -> int:
        return self._ticks - len(self._states)

    def _trajectory(self) -> Trajectory:
        states, latents = np.stack(self._states), tuple(np.stack(self._latents, axis=1))
        return Trajectory(latents, np.stack(self._commands), self._spec.robot.origins(states), states)
