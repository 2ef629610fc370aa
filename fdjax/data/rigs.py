"""Many rigs of one kind of robot, each with its own offsets and units, brought to a common one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fdjax.data.robot import describe_actions
from fdjax.runtime.score.robot import RobotSpec, other_units, plain_names
from fdjax.runtime.score.trajectory import Motion

_STATISTICS = ("action_scale", "state_mean", "state_scale", "action_size", "state_size")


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


def normalised(motion: Motion, rig: RobotSpec, typical: RobotSpec) -> Motion:
    """As the typical robot would have recorded it. A target and its joint move together."""
    action_gain = np.divide(typical.action_scale, rig.action_scale, dtype=np.float32)
    state_gain = np.divide(typical.state_scale, rig.state_scale, dtype=np.float32)
    state_gain[[joint for joint in rig.anchors if joint is not None]] = action_gain[rig.absolute]
    state_shift = np.subtract(typical.state_mean, state_gain * rig.state_mean, dtype=np.float32)
    action_shift = rig.origins(state_shift[None])[0]
    return Motion(
        motion.commands * action_gain + action_shift,
        motion.origins * action_gain + action_shift,
        motion.states * state_gain + state_shift,
    )


def _kind(rig: RobotSpec) -> tuple[object, ...]:
    return rig.anchors, len(rig.state_mean), *plain_names((*rig.action_names, *rig.state_names))
