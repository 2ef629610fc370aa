"""The scene, stepped by hand as a stand-in for a robot would step it."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from fdjax.sim import Task
from fdjax.sim.controller import Observation
from fdjax.sim.expert import Expert
from fdjax.sim.perception import Perception
from fdjax.sim.scene import Scene
from fdjax.sim.state import JAW, JAW_ON_CUBE, distance


def drive(scene, seed, drop_at=None):
    rng = np.random.default_rng(seed)
    expert, perception = Expert(scene.arm, scene.fps, 6.5, rng), Perception(rng)
    states = [scene.reset(seed)]
    for frame in range(7 * scene.fps):
        if frame == drop_at:
            scene.drop_cube()
        state = scene.state
        states.append(scene.step(expert.act(Observation(state.joints, perception.see(state), scene.render))))
    return states


def highest(states):
    return int(np.argmax([state.cube.position[2] for state in states]))


@pytest.fixture(scope="module")
def scene():
    with Scene(fps=30, size=64) as scene:
        yield scene


@pytest.mark.parametrize("task", get_args(Task))
def test_the_expert_carries_the_cube_to_the_goal_between_its_fingertips(task):
    scene = Scene(task, fps=30)
    assert not scene.outcome()
    states = drive(scene, seed=1)
    top = states[highest(states)]
    assert top.held
    assert top.cube.position[2] > states[0].cube.position[2] + 0.04
    assert top.joints[JAW] == pytest.approx(JAW_ON_CUBE, abs=0.5)
    assert scene.outcome()


def test_a_dropped_cube_falls_and_a_reset_restores_the_grip(scene):
    sound = drive(scene, seed=2)
    top = highest(sound)
    dropped = drive(scene, seed=2, drop_at=top - 10)
    assert dropped[top - 10].held
    assert not dropped[top + 5].held
    assert dropped[top + 5].cube.position[2] < 0.035
    np.testing.assert_array_equal(drive(scene, seed=2)[-1].qpos, sound[-1].qpos)


def test_a_cube_still_gripped_on_the_goal_is_no_success(scene):
    rng = np.random.default_rng(1)
    expert, perception = Expert(scene.arm, scene.fps, 6.5, rng), Perception(rng)
    state = scene.reset(1)
    while distance(state.cube.position, state.goal) > 0.008:
        assert state.time < 7
        state = scene.step(expert.act(Observation(state.joints, perception.see(state), scene.render)))
    assert not scene.outcome()


def test_the_arm_goes_where_inverse_kinematics_says(scene):
    point = np.array([0.21, 0.03, 0.09])
    target = scene.arm.reach(point, 0.2, 30, near=scene.reset(0).joints)
    for _ in range(30):
        state = scene.step(target)
    assert distance(state.tool.position, point) < 0.002
    np.testing.assert_allclose(state.joints, target, atol=0.5)


def test_both_cameras_see_the_held_cube(scene):
    states = drive(scene, seed=3)
    for camera, least in (("wrist", 0.04), ("fixed", 0.001)):
        red, green, _ = np.moveaxis(scene.render(camera, states[highest(states)]).astype(int), -1, 0)
        assert (red > 3 * green).mean() > least


def test_only_a_messy_scene_changes_while_nothing_moves(scene):
    with Scene(size=64, messy=True) as messy:
        for each in (scene, messy):
            state = each.reset(0)
            now, later = each.render("wrist", state), each.render("wrist", replace(state, time=1.0))
            assert (now != later).any() == each.messy


@pytest.mark.parametrize("target", [np.zeros(5), np.full(6, np.nan)])
@pytest.mark.wrong_shapes
def test_a_malformed_target_is_refused(scene, target):
    with pytest.raises(ValueError, match="finite number"):
        scene.step(target)
