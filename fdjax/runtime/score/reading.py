"""One channel's values by name: reading them, scaling them, and checking that the robot gets the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import UserError
from .channels.protocol import Channel
from .scales import Scale
from .trace import Trace

if TYPE_CHECKING:
    from jaxtyping import Float

_CHECKED_STEPS = 8
_LIVE_TOLERANCE = 1e-3


class Reading(NamedTuple):
    levels: dict[str, Float[np.ndarray, "step"]]
    """By name, such as `stall` or `wrist: jump`."""
    patches: dict[str, tuple[int, Float[np.ndarray, "step rows columns"]]]
    """For the levels that have them: the camera, and each of its patches' part."""

    @property
    def scores(self) -> Float[np.ndarray, "step"]:
        """NaN where any level is."""
        return np.max(list(self.levels.values()), axis=0)

    def heat(self, top: Sequence[str], shape: Sequence[int]) -> Float[np.ndarray, "step camera rows columns"]:
        """From 0 to 1: each patch's part in each step's `top` level. Zero where that has no patches."""
        heat, names = np.zeros((len(top), *shape), np.float32), np.array(top)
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
    if patches is None:
        return Reading(levels, {})
    return Reading(levels, {name: (at, patches[-trace.steps :, at]) for at, name in enumerate(names)})


def fit_scales(channel: Channel, traces: Sequence[Trace], views: Sequence[str]) -> dict[str, Scale]:
    readings = [read_channel(channel, trace, views).levels for trace in traces]
    if not all(np.isfinite(values).all() for levels in readings for values in levels.values()):
        raise UserError(
            f"The channel {channel.name!r} is not finite on a demonstration. Mend it, or drop it."
        )
    return {name: Scale.fit([levels[name] for levels in readings]) for name in readings[0]}


def check_live(channel: Channel, whole: Trace, views: Sequence[str]) -> None:
    """The robot gives a channel only its `history`. With other values there, the threshold would be void."""
    offline, ticks = read_channel(channel, whole, views).levels, len(whole.trajectory.states)
    lead = ticks - whole.steps
    for step in np.unique(np.linspace(0, whole.steps - 1, _CHECKED_STEPS).astype(int)).tolist():
        start = max(step + lead + 1 - max(channel.history, lead + 1), 0)
        surprise = whole.surprise[: step + 1][-channel.history :]
        live = Trace(whole.trajectory.between(start, step + lead + 1), surprise, whole.robot, 1, start)
        for name, (value,) in read_channel(channel, live, views).levels.items():
            allowed = _LIVE_TOLERANCE * max(np.abs(offline[name]).max(), channel.least_unit)
            if abs(value - offline[name][step]) > allowed:
                raise UserError(
                    f"The channel {channel.name!r} gives {offline[name][step]:.4g} at tick {step + lead} of "
                    f"a whole episode, but {value:.4g} from its last {channel.history} ticks, as on the "
                    "robot. Raise its history, and let no value depend on a later tick or on an earlier call."
                )
