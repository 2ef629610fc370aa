"""One tick after another to verdicts, over a history of bounded length."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..bundle.folder import Bundle
from ..score.ensemble import EnsembleState
from ..score.following import InForce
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


_EXCUSED_SECONDS = 1.5
_EXCUSED_MARGIN = 0.2


class Sight(NamedTuple):
    time: float
    frames: Sequence[np.ndarray]
    state: Float[np.ndarray, "joint"]
    features: Mapping[str, Float[np.ndarray, "_feature"]]


class Scoring:
    """Of one episode. The members remember all of it, also across a hold."""

    def __init__(
        self, bundle: Bundle, network: Network | None, task: str, views: bool, log_only: bool, endless: bool
    ) -> None:
        self.in_force: InForce | None = None
        self._ensemble, self._task = bundle.ensemble, task
        self.comparing = Comparing(bundle, views, joints=log_only)
        self._camera = _CameraScoring(bundle, network, views, self.comparing, endless) if network else None
        self._pooled, self._rate = bundle.manifest.pooled, bundle.manifest.rate
        self._before: Combined | None = None
        self.begin_try()

    def begin_try(self) -> None:
        """The policy starts afresh, and so do the members and a band."""
        self._members = EnsembleState(self._ensemble, self._task)
        self._step = self._excused = 0
        self._alarmed = False

    def excuse(self) -> None:
        """What has just alarmed is normal. The threshold rises above it, for the rest of the episode."""
        self._excused, self._alarmed = math.ceil(_EXCUSED_SECONDS * self._rate), False

    def tick(self, sight: Sight, interval: Interval | None) -> Verdict | None:
        """None until the camera model has a window. A tick without an `interval` begins its history anew."""
        latents, reading = self._camera.tick(sight, interval) if self._camera else ((), None)
        features = {name: vector[None] for name, vector in sight.features.items()}
        members = self._members.member_scores(Ticks(latents, sight.state[None], features))
        if self._camera and reading is None:
            self._before = None
            return None
        levels, progress, done = self._ensemble.fuse(members, reading)
        units = self.in_force.threshold.units if self.in_force else ()
        combined = self._before = pooled(levels, units, self._before) if self._pooled else largest(levels)
        verdict = Verdict(
            float(combined.scores[0]),
            channel=combined.top[0],
            time=sight.time,
            progress=None if progress is None else float(progress[0]),
            done=done is not None and bool(done[0]),
            channels={name: float(values[0]) for name, values in levels.items()},
            heat=self._camera.heat(reading, combined.top) if self._camera and reading else None,
        )
        return self._judge(verdict)

    def _judge(self, verdict: Verdict) -> Verdict:
        if verdict.score is None or not math.isfinite(verdict.score):
            raise Fault(
                "not finite", f"the score is {verdict.score}. Check the joints' values and the device."
            )
        self._step += 1
        if self.in_force is None:
            return verdict
        band, provisional = self.in_force.threshold, self.in_force.provisional
        at = min(self._step, len(band.centre)) - 1
        now = replace(band, centre=band.centre[at : at + 1], spread=band.spread[at : at + 1])
        if self._excused:
            reached = float(now.standardise(np.array([verdict.score]))[0])
            now = replace(now, height=max(now.height, reached + _EXCUSED_MARGIN * abs(reached)))
            self.in_force = self.in_force._replace(threshold=replace(band, height=now.height))
            self._excused -= 1
        level, alarm = float(now.levels(1)[0]), bool(now.alarms(np.array([verdict.score]))[0])
        reason = (
            alarm_reason(verdict.channel, verdict.score, level, self._explain(verdict.channel), provisional)
            if alarm
            else ""
        )
        self._alarmed |= alarm
        done = verdict.done and not (self._alarmed and verdict.progress is None)
        return replace(
            verdict, done=done, alarm=alarm, threshold=level, reason=reason, provisional=provisional
        )

    def _explain(self, name: str) -> str:
        if self._camera is None or name in self._ensemble.members:
            return self._ensemble.members[name].explanation
        return self._camera.explain(name)


class _CameraScoring:
    def __init__(
        self, bundle: Bundle, network: Network, views: bool, comparing: Comparing, endless: bool
    ) -> None:
        self._bundle, self._network, self._views_unchecked = bundle, network, views
        self._spec, self._readout = bundle.camera_model, replace(bundle.readout, endless=endless)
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

    def heat(self, reading: Reading, top: Sequence[str]) -> Float[np.ndarray, "camera rows columns"]:
        return reading.heat(top, self._evidence[-1].surprise.shape[1:])[0]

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
