"""One channel's values by name: reading them, scaling them, and checking that the robot gets the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import UserError
from .channels.protocol import Channel
from .pooling import largest
from .pose import PoseEvidence
from .scales import Scale
from .trace import Trace

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_CHECKED_STEPS = 8
_REMEMBERED_STEPS = 64
_LIVE_TOLERANCE = 1e-3


class Reading(NamedTuple):
    levels: dict[str, Float[np.ndarray, "step"]]
    """By name, such as `joints` or `wrist: jump`."""
    patches: dict[str, tuple[int, Float[np.ndarray, "step rows columns"]]]
    """For the levels that have them: the camera, and each of its patches' part."""
    done: Bool[np.ndarray, "step"] | None = None

    def heat(self, top: Sequence[str], shape: Sequence[int]) -> Float[np.ndarray, "step camera rows columns"]:
        """From 0 to 1: each patch's part in each step's `top` level.

        Where that has no patches, the highest level that has them stands in, if it is above 1.
        """
        heat, names = np.zeros((len(top), *shape), np.float32), np.array(top, object)
        if self.patches:
            shown = largest({name: self.levels[name] for name in self.patches})
            others = ~np.isin(names, shown.names) & (shown.scores > 1)
            names[others] = np.array(shown.top, object)[others]
        for name, (camera, patches) in self.patches.items():
            own = patches[names == name]
            heat[names == name, camera] = own / (own.max(axis=(1, 2), keepdims=True) + 1e-12)
        return heat


def level_names(channel: Channel, views: Sequence[str], per_camera: bool) -> list[str]:
    return [f"{view}: {channel.name}" for view in views] if per_camera else [channel.name]


def read_channel(channel: Channel, trace: Trace, views: Sequence[str]) -> Reading:
    """Not yet scaled."""
    read = channel.read(trace)
    values, patches = read if isinstance(read, tuple) else (read, None)
    values = np.asarray(values, np.float64)
    if not values.ndim or len(values) < trace.steps or values.shape[1:] not in ((), (len(views),)):
        raise UserError(
            f"The channel {channel.name!r} gave values of shape {values.shape}. Give one for each of at "
            f"least the last {trace.steps} ticks, or one for each of the {len(views)} cameras at each."
        )
    names = level_names(channel, views, values.ndim == 2)
    levels = dict(zip(names, values[-trace.steps :].reshape(trace.steps, -1).T, strict=True))
    by_level = (
        {} if patches is None else {name: (at, patches[-trace.steps :, at]) for at, name in enumerate(names)}
    )
    return Reading(levels, by_level, channel.done(trace))


def explanation(channel: Channel, whole: Trace, views: Sequence[str]) -> str:
    """Of the last tick of an episode that the channel has not read."""
    whole = whole._replace(memory={})
    read_channel(channel, whole, views)
    return channel.explain(whole._replace(steps=1))


def fit_scales(channel: Channel, traces: Sequence[Trace], views: Sequence[str]) -> dict[str, Scale]:
    readings = [read_channel(channel, trace._replace(memory={}), views).levels for trace in traces]
    if not all(np.isfinite(values).all() for levels in readings for values in levels.values()):
        raise UserError(
            f"The channel {channel.name!r} is not finite on a demonstration. Mend it, or drop it."
        )
    return {name: Scale.fit([levels[name] for levels in readings]) for name in readings[0]}


def check_live(channel: Channel, whole: Trace, views: Sequence[str]) -> None:
    """The robot gives a channel only its `history`. With other values there, the threshold would be void."""
    whole, memory = whole._replace(memory={}), dict[str, Any]()
    offline, lead = read_channel(channel, whole, views).levels, len(whole.trajectory.states) - whole.steps
    spread = np.unique(np.linspace(0, whole.steps - 1, _CHECKED_STEPS).astype(int)).tolist()
    for step in range(min(whole.steps, _REMEMBERED_STEPS)) if whole.memory else spread:
        start = max(step + lead + 1 - max(channel.history, lead + 1), 0)
        kept = slice(max(step + 1 - channel.history, 0), step + 1)
        pose = whole.pose and PoseEvidence(*(part[kept] for part in whole.pose))
        trajectory = whole.trajectory.between(start, step + lead + 1)
        live = Trace(trajectory, whole.surprise[kept], whole.robot, 1, memory, pose, start)
        for name, (value,) in read_channel(channel, live, views).levels.items():
            allowed = _LIVE_TOLERANCE * max(np.abs(offline[name]).max(), channel.least_unit)
            if abs(value - offline[name][step]) > allowed:
                raise UserError(
                    f"The channel {channel.name!r} gives {offline[name][step]:.4g} at tick {step + lead} of "
                    f"a whole episode, but {value:.4g} from its last {channel.history} ticks, as on the "
                    "robot. Raise its history, let no value depend on a later tick, and keep what must "
                    "outlast a call in trace.memory."
                )
