from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.data.rigs import nearest_rig, typical_robot, unlike
from fdjax.runtime.score.joint_map import JointMap
from fdjax.runtime.score.robot import RobotSpec

# A target of the second joint, and a velocity.
NAMES = {"action_names": ("lift.pos", "speed"), "state_names": ("pan.pos", "lift.pos")}
ARM = RobotSpec(
    *NAMES.values(),
    (1, None),
    (False, False),
    (2.0, 3.0),
    (10.0, 20.0),
    (4.0, 5.0),
    (30.0, 6.0),
    (18.0, 30.0),
)


def recorded_in(unit, offset=(0, 0)):
    scaled = {
        name: tuple(unit * np.array(getattr(ARM, name)))
        for name in ("action_scale", "state_scale", "action_size", "state_size")
    }
    return replace(ARM, state_mean=tuple(unit * (np.array(ARM.state_mean) + offset)), **scaled)


@given(st.floats(0.01, 20), st.integers(0, 1000))
def test_other_offsets_and_units_are_undone(unit, seed):
    random = np.random.default_rng(seed)
    states, commands, offset = (
        random.normal(15, 5, (6, 2)),
        random.normal(15, 5, (5, 3, 2)),
        random.normal(0, 30, 2),
    )
    theirs = unit * (states + offset)
    joints = JointMap(ARM, recorded_in(unit, offset))
    np.testing.assert_allclose(joints.states(theirs), states, atol=1e-3)
    np.testing.assert_allclose(
        joints.actions(unit * (commands + np.array([offset[1], 0]))), commands, atol=1e-3
    )


def test_a_dataset_is_of_the_rig_that_it_is_near_and_else_of_none():
    rigs = {"radians": recorded_in(0.017), "shifted": recorded_in(1, 60)}
    found = [
        nearest_rig(own, rigs, ARM)
        for own in (recorded_in(0.018), recorded_in(1, 59), ARM, recorded_in(1, -90))
    ]
    assert found == ["radians", "shifted", None, None]


def test_the_typical_robot_is_of_the_commonest_kind_and_units():
    other = replace(ARM, anchors=(None, None))
    rigs = [
        other,
        recorded_in(0.017),
        recorded_in(0.9),
        recorded_in(1.0),
        recorded_in(1.3),
        recorded_in(0.017),
    ]
    assert typical_robot(rigs) == recorded_in(1.0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state_names": ("lift.pos", "pan.pos")}, "lift.pos, pan.pos, not pan.pos, lift.pos"),
        ({"state_mean": (0.0,) * 3}, "3 joints, not 2"),
        ({"anchors": (None, None)}, "its actions are 2 velocities"),
    ],
)
def test_another_robot_is_named_for_what_differs(change, words):
    assert words in unlike(replace(ARM, **change), ARM)
    assert not unlike(replace(ARM, state_names=("main_pan", "main_lift"), action_names=()), ARM)
