"""From a trajectory and a detector's evidence to each channel's scaled values. The largest is the score."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .channels.protocol import Channel
from .channels.state import load_channels
from .channels.transport import WholeView
from .reading import Reading, check_live, fit_scales, level_names, read_channel
from .robot import RobotSpec
from .scales import Scale, Scales
from .trace import Evidence, Trace
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

REVISION = 1
"""Raise it with any change that alters the scores of all channels: thresholds belong to it."""


@dataclass(frozen=True)
class Readout:
    """Without channels, a camera's level is the sum over its patches, as published."""

    views: tuple[str, ...]
    robot: RobotSpec
    channels: Sequence[Channel]
    scales: Scales

    @classmethod
    def open(
        cls,
        folder: Path,
        kinds: Sequence[type[Channel]],
        views: tuple[str, ...],
        robot: RobotSpec,
        scales: Scales,
    ) -> Readout:
        """Of a run or a bundle. `scales` are those of the held-out demonstrations."""
        channels, fitted = load_channels(folder, kinds, views)
        return cls(views, robot, channels, Scales((), fitted)).with_scales(scales)

    def with_scales(self, scales: Scales) -> Readout:
        return replace(self, scales=replace(scales, channels=self.scales.channels | scales.channels))

    @property
    def history(self) -> int:
        """A score depends on no more than these last ticks and windows."""
        return max((channel.history for channel in self.channels), default=1)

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
        self, trajectory: Trajectory, evidence: Evidence, steps: int | None = None, start: int = 0
    ) -> Reading:
        """Of the last `steps`, or of all that have evidence. `start` ticks came before the trajectory."""
        if not self.channels:
            return self._sums(evidence.surprise[-(steps or len(evidence.surprise)) :])
        reading, trace = Reading({}, {}), self._trace(trajectory, evidence, steps, start)
        for channel in self.channels:
            raw = read_channel(channel, trace, self.views)
            reading.patches.update(raw.patches)
            for name, values in raw.levels.items():
                centre, unit = self.scales.channels[name]
                reading.levels[name] = channel.weight * (values - centre) / max(unit, channel.least_unit)
        return reading

    def explain(self, name: str, trajectory: Trajectory, evidence: Evidence, start: int = 0) -> str:
        """Why the level `name` is high at the last tick."""
        if (channel := self.names[name]) is None:
            return "The view as a whole surprised the detector."
        return channel.explain(self._trace(trajectory, evidence, 1, start))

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
        return Trace(trajectory, evidence.evened / usual, self.robot, steps or len(evidence.surprise), start)

    def _sums(self, surprise: Float[np.ndarray, "step camera rows columns"]) -> Reading:
        usual = np.reshape(self.scales.patches, surprise.shape[1:]).sum(axis=(1, 2))
        totals = surprise.sum(axis=(2, 3), dtype=np.float64) * (usual.mean() / usual)
        return Reading(
            dict(zip(self.names, totals.T, strict=True)),
            {name: (camera, surprise[:, camera]) for camera, name in enumerate(self.names)},
        )
