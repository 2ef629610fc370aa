"""From a trace to one score per step: the largest of several scaled channels, or the plain sum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .channels.dynamics import DITHER_TICKS
from .reference import Reference
from .scales import Channel, Kind, Scale
from .trace import Trace, recent, worst

if TYPE_CHECKING:
    from jaxtyping import Float

REVISION = 1
"""Raise it with any change that alters a score: thresholds belong to it."""

MEMORY_TICKS = DITHER_TICKS + 2
MEMORY_STEPS = 4
"""A score depends on no more of a trace than these last ticks and windows."""

_WORST_SHARE = 1 / 16
_PATCH_FLOOR = 0.3


class Rule(NamedTuple):
    weight: float
    least_unit: float
    """Keeps a channel that never stirred in the demonstrations from alarming on a trifle."""


# Chosen on the development splits, so that under a policy unlike its teacher no channel drowns the others.
_RULES: dict[Kind, Rule] = {
    "whole view": Rule(0.8, 0.1),
    "worst patches": Rule(0.7, 0.1),
    "unfamiliar view": Rule(1.0, 0.05),
    "unfamiliar scene": Rule(0.92, 0.05),
    "frozen": Rule(0.6, 1.0),
    "jump": Rule(0.9, 0.2),
    "joints": Rule(0.72, 0.5),
    "stall": Rule(0.85, 1.5),
    "dither": Rule(0.7, 1.0),
}


class Reading(NamedTuple):
    scores: Float[np.ndarray, "step"]
    channels: tuple[str, ...]
    """Which channel gave each score."""
    heat: Float[np.ndarray, "step camera rows columns"]
    """From 0 to 1: each patch's part in the score. Zero where a channel without patches gave it."""


@dataclass(frozen=True)
class Scales:
    """How the network's surprise runs on the held-out demonstrations."""

    patches: tuple[float, ...]
    """The mean of each camera's patches, flattened."""
    channels: tuple[tuple[float, float], ...]

    @classmethod
    def fit(cls, traces: Sequence[Trace]) -> Scales:
        patches = np.concatenate([trace.evened for trace in traces]).mean(axis=0) + 1e-12
        curves = [
            [channel.values for channel in _transport(trace, patches, len(trace.surprise))]
            for trace in traces
        ]
        scales = (Scale.fit(channel) for channel in zip(*curves, strict=True))
        return cls(tuple(patches.ravel().tolist()), tuple((scale.centre, scale.unit) for scale in scales))


@dataclass(frozen=True)
class Readout:
    """Without a reference, the score is the sum over a camera's patches, as published."""

    views: tuple[str, ...]
    scales: Scales
    reference: Reference | None

    def read(self, trace: Trace, steps: int | None = None, midway: bool = False) -> Reading:
        """Of the last `steps`, or of all. A step's score is NaN if any channel's is.

        `midway`: watching began in the middle of an episode, so these are not its opening frames.
        """
        channels = [c for c in self.channels(trace, steps) if not (midway and c.kind == "unfamiliar scene")]
        levels = np.stack([channel.values for channel in channels], axis=1)
        winners = levels.argmax(axis=1)
        heat = np.zeros((len(levels), *trace.surprise.shape[1:]), np.float32)
        for index, channel in enumerate(channels):
            if channel.patches is not None:
                patches = channel.patches[winners == index]
                heat[winners == index, channel.camera] = patches / (
                    patches.max(axis=(1, 2), keepdims=True) + 1e-12
                )
        names = [kind if camera is None else f"{self.views[camera]}: {kind}" for kind, camera, *_ in channels]
        return Reading(levels.max(axis=1), tuple(names[winner] for winner in winners), heat)

    def channels(self, trace: Trace, steps: int | None = None) -> Iterator[Channel]:
        """Scaled."""
        steps = steps or len(trace.surprise)
        patches = np.reshape(self.scales.patches, trace.surprise.shape[1:])
        if self.reference is None:
            usual = patches.sum(axis=(1, 2))
            for camera, surprise in enumerate(trace.surprise[-steps:].swapaxes(0, 1)):
                total = surprise.sum(axis=(1, 2), dtype=np.float64)
                yield Channel("whole view", camera, total * (usual.mean() / usual[camera]), surprise)
            return
        channels = (*_transport(trace, patches, steps), *self.reference.channels(trace.trajectory, steps))
        for channel, (centre, unit) in zip(
            channels, (*self.scales.channels, *self.reference.scales), strict=True
        ):
            rule = _RULES[channel.kind]
            yield channel._replace(
                values=rule.weight * (channel.values - centre) / max(unit, rule.least_unit)
            )


def _transport(
    trace: Trace, usual: Float[np.ndarray, "camera rows columns"], steps: int
) -> Iterator[Channel]:
    for camera, relative in enumerate((trace.evened / usual).swapaxes(0, 1)):
        # An event surprises every window that spans it; a glitch in one frame does not last two steps.
        whole = recent(np.log(relative.mean(axis=(1, 2)) + 1e-6), 2).min(axis=-1)
        yield Channel("whole view", camera, whole[-steps:], relative[-steps:])
        lasting = recent(np.log(relative + _PATCH_FLOOR), MEMORY_STEPS)[-steps:].mean(axis=-1)
        yield Channel("worst patches", camera, worst(lasting, _WORST_SHARE), np.exp(lasting) - _PATCH_FLOOR)
