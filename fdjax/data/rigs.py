"""Many rigs of one kind of robot, each with its own offsets and units, brought to a common one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fdjax.data.robot import describe_actions
from fdjax.runtime.score.robot import RobotSpec, other_units, plain_names

_STATISTICS = ("action_scale", "state_mean", "state_scale", "action_size", "state_size")
_SAME_RIG = 1.0


def typical_robot(rigs: Sequence[RobotSpec]) -> RobotSpec:
    """The commonest kind of robot, with the median statistics of its rigs in the commonest units."""
    kind = Counter(map(_kind, rigs)).most_common(1)[0][0]
    alike = sorted((rig for rig in rigs if _kind(rig) == kind), key=lambda rig: np.median(rig.state_size))
    middle = alike[len(alike) // 2]
    usual = np.array(middle.state_size)
    alike = [rig for rig in alike if not other_units(np.array(rig.state_size), usual, positions=True)]
    medians = {name: np.median([getattr(rig, name) for rig in alike], axis=0) for name in _STATISTICS}
    return replace(middle, **{name: tuple(values.tolist()) for name, values in medians.items()})


def unlike(rig: RobotSpec, other: RobotSpec) -> str:
    """Why one model cannot serve both; empty if it can."""
    for column, names, known, count, expected in (
        ("action", rig.action_names, other.action_names, len(rig.anchors), len(other.anchors)),
        ("state", rig.state_names, other.state_names, len(rig.state_mean), len(other.state_mean)),
    ):
        if count != expected:
            return f"its {column} has {count} joints, not {expected}"
        if names and known and plain_names(names) != plain_names(known):
            return f"its {column} has the joints {', '.join(names)}, not {', '.join(known)}"
    if rig.anchors != other.anchors:
        return f"its actions are {describe_actions(rig)}, not {describe_actions(other)}"
    return ""


def nearest_rig(own: RobotSpec, rigs: Mapping[str, RobotSpec], typical: RobotSpec) -> str | None:
    """The one whose joints lie and spread as these do. None if none is near, or the typical is nearer."""

    def distance(rig: RobotSpec) -> float:
        shift = np.subtract(own.state_mean, rig.state_mean) / np.array(rig.state_scale)
        return float(np.sqrt(np.mean(shift**2 + np.log(np.divide(own.state_scale, rig.state_scale)) ** 2)))

    alike = {name: distance(rig) for name, rig in rigs.items() if len(rig.state_mean) == len(own.state_mean)}
    nearest = min(alike, key=alike.__getitem__, default=None)
    return nearest if nearest and alike[nearest] < min(_SAME_RIG, distance(typical)) else None


def _kind(rig: RobotSpec) -> tuple[object, ...]:
    return rig.anchors, len(rig.state_mean), *plain_names((*rig.action_names, *rig.state_names))
