"""From a trajectory and a detector's evidence to each channel's scaled values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .channels.protocol import Channel
from .channels.state import load_channels
from .channels.transport import WholeView
from .pooling import Levels
from .pose import LAGS, PoseEvidence
from .reading import Reading, check_live, explanation, fit_scales, level_names, read_channel
from .robot import RobotSpec
from .scales import Scale, Scales
from .trace import Evidence, Trace
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

Memories = dict[str, dict[str, Any]]
"""Each channel's `Trace.memory`, by its name."""

REVISION = 1
"""Raise it with any change that alters the scores of all channels: thresholds belong to it."""


@dataclass(frozen=True)
class Readout:
    """Without channels, a camera's level is the sum over its patches, as published."""

    views: tuple[str, ...]
    robot: RobotSpec
    channels: Sequence[Channel]
    scales: Scales
    rest: int = 0
    """For a pooled score, the ticks of rest that are put before an episode, so that it is scored at once."""
    endless: bool = False
    """As in `Trace`."""

    @classmethod
    def open(
        cls,
        folder: Path,
        kinds: Sequence[type[Channel]],
        views: tuple[str, ...],
        robot: RobotSpec,
        scales: Scales,
        rest: int,
    ) -> Readout:
        """Of a run or a bundle. `scales` are those of the held-out demonstrations."""
        channels, fitted = load_channels(folder, kinds, views)
        return cls(views, robot, channels, Scales((), fitted), rest).with_scales(scales)

    def with_scales(self, scales: Scales) -> Readout:
        return replace(self, scales=replace(scales, channels=self.scales.channels | scales.channels))

    @property
    def history(self) -> int:
        """A score depends on no more than these last ticks and windows, and on the channels' memory."""
        longest = max((channel.history for channel in self.channels), default=1)
        return (max(longest, max(LAGS) + 1) if self.reads_pose else longest) + self.pooled

    @property
    def pooled(self) -> bool:
        return self.rest > 0

    @property
    def reads_pose(self) -> bool:
        return any(channel.reads_pose for channel in self.channels)

    @property
    def gives_done(self) -> bool:
        return any(type(channel).done is not Channel.done for channel in self.channels)

    @cached_property
    def names(self) -> dict[str, Channel | None]:
        """Of the levels, each with its channel."""
        if not self.channels:
            return {f"{view}: {WholeView.name}": None for view in self.views}
        return {
            name: channel
            for channel in self.channels
            for name in level_names(channel, self.views, channel.name not in self.scales.channels)
        }

    def read(
        self,
        trajectory: Trajectory,
        evidence: Evidence,
        steps: int | None = None,
        start: int = 0,
        memories: Memories | None = None,
    ) -> Reading:
        """Of the last `steps`, or of all that have evidence.

        `start` ticks came before the trajectory, and `memories` has followed those before the steps.
        """
        if not self.channels:
            return self._sums(evidence.surprise[-(steps or len(evidence.surprise)) :])
        reading, trace = Reading({}, {}), self._trace(trajectory, evidence, steps, start)
        for channel in self.channels:
            memory = {} if memories is None else memories.setdefault(channel.name, {})
            raw = read_channel(channel, trace._replace(memory=memory), self.views)
            reading.patches.update(raw.patches)
            reading = reading._replace(done=raw.done) if reading.done is None else reading
            reading.levels.update(self.scaled(channel, raw.levels))
        return reading

    def scaled(self, channel: Channel, raw: Levels) -> dict[str, Float[np.ndarray, "step"]]:
        weight, scales = 1.0 if self.pooled else channel.weight, self.scales.channels
        return {
            name: weight * (values - scales[name].centre) / max(scales[name].unit, channel.least_unit)
            for name, values in raw.items()
        }

    def explain(
        self,
        name: str,
        trajectory: Trajectory,
        evidence: Evidence,
        start: int = 0,
        memories: Memories | None = None,
    ) -> str:
        """Why the level `name` is high at the last tick. `memories` are as that tick's `read` left them."""
        if (channel := self.names[name]) is None:
            return "The view as a whole surprised the detector."
        trace = self._trace(trajectory, evidence, None, start)
        if memories is None:
            return explanation(channel, trace, self.views)
        return channel.explain(trace._replace(steps=1, memory=memories[channel.name]))

    def scaled_on(self, held_out: Sequence[tuple[Trajectory, Evidence]]) -> Scales:
        """Refuses a channel that would read otherwise on the robot."""
        patches = np.concatenate([evidence.evened for _, evidence in held_out]).mean(axis=0) + 1e-12
        usual = replace(self, scales=Scales(tuple(patches.ravel().tolist()), {}))
        traces = [usual._trace(*pair, None, 0) for pair in held_out]
        scales: dict[str, Scale] = {}
        for channel in self.channels:
            check_live(channel, max(traces, key=lambda trace: trace.steps), self.views)
            if channel.scaled_on == "held_out":
                scales |= fit_scales(channel, traces, self.views)
        return replace(usual.scales, channels=scales)

    def _trace(self, trajectory: Trajectory, evidence: Evidence, steps: int | None, start: int) -> Trace:
        usual = np.reshape(self.scales.patches, evidence.surprise.shape[1:])
        trajectory = trajectory.from_rest(self.rest, self.robot)
        pose = None if evidence.pose is None else PoseEvidence.unpacked(evidence.pose)
        steps = steps or len(evidence.surprise)
        return Trace(
            trajectory, evidence.evened / usual, self.robot, steps, {}, pose, start, None, self.endless
        )

    def _sums(self, surprise: Float[np.ndarray, "step camera rows columns"]) -> Reading:
        usual = np.reshape(self.scales.patches, surprise.shape[1:]).sum(axis=(1, 2))
        totals = surprise.sum(axis=(2, 3), dtype=np.float64) * (usual.mean() / usual)
        return Reading(
            dict(zip(self.names, totals.T, strict=True)),
            {name: (camera, surprise[:, camera]) for camera, name in enumerate(self.names)},
        )
