"""The faults that change the joints, on made-up trajectories."""

from types import SimpleNamespace

import numpy as np
import pytest

from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.scoring.faults import Host

TICKS = 40


def injected(fault, absolute=True, gripper="gripper.pos"):
    """The jaws are told to close at tick 10, and an object holds them at 12."""
    names, anchors = ("pan.pos", gripper), (0, 1) if absolute else (None, None)
    robot = RobotSpec(names, names, anchors, (False, not absolute), *[(1, 1)] * 5)
    ticks = np.arange(TICKS, dtype=float)
    states = np.column_stack([ticks**2, np.where(ticks <= 10, 30, 12)])
    grip = np.where(ticks[1:] <= 10, 30, 2)
    commands = np.column_stack([states[1:, 0] if absolute else np.diff(states[:, 0]), grip])[:, None]
    own = Trajectory((ticks.reshape(-1, 1, 1, 1),), commands, robot.origins(states), states)
    episode = SimpleNamespace(dataset=SimpleNamespace(settings=SimpleNamespace(rate=10)))
    encoder = SimpleNamespace(run=SimpleNamespace(record=SimpleNamespace(robot=robot, trunk=None)))
    return own, Host(episode, list(range(TICKS)), own, encoder).inject(fault, own, np.random.default_rng(0))


@pytest.mark.parametrize("absolute", [True, False])
@pytest.mark.parametrize(("fault", "poses"), [("standstill", 1), ("hovering", 5)])
def test_a_stuck_arm_still_follows_its_commands_for_ten_seconds(fault, poses, absolute):
    own, (faulty, onset) = injected(fault, absolute)
    np.testing.assert_array_equal(faulty.states[:onset], own.states[:onset])
    pan = faulty.states[:, 0]
    assert (len(pan), len(set(pan[onset:]))) == (onset + 100, poses)
    np.testing.assert_array_equal(faulty.commands[:, -1, 0], pan[1:] if absolute else np.diff(pan))
    np.testing.assert_array_equal(faulty.latents[0].ravel() ** 2, pan)


@pytest.mark.parametrize(("absolute", "closed"), [(True, 2), (False, 0)])
def test_empty_jaws_close_all_the_way(absolute, closed):
    _, (faulty, onset) = injected("empty_jaws", absolute)
    assert onset == 13 and set(faulty.states[onset:, 1]) == {closed}


def test_what_cannot_befall_a_robot_is_left_out():
    assert injected("empty_jaws", gripper="tilt.pos")[1] is None
    assert injected("smudge")[1] is None
