"""Faults, their labels, and what the splits hold."""

from collections import Counter
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from fdjax.errors import UserError
from fdjax.sim import Split, Suite, Task, staging, suites
from fdjax.sim.attempt import Attempt
from fdjax.sim.faults import actuation, faults_of, grasp, sensing
from fdjax.sim.faults.fault import Hooks
from fdjax.sim.scene import Scene
from fdjax.sim.state import JAW, JAW_ON_CUBE, distance

FPS = 10


@pytest.fixture(scope="module")
def scene():
    with Scene(fps=FPS, size=64) as scene:
        yield scene


def stage(scene, mode, seed=0, subtle=False):
    controller = suites.deployed_policy if subtle else suites.demonstrator
    return staging.stage(scene, controller, np.random.SeedSequence(seed), mode, subtle)


@pytest.mark.parametrize(
    ("mode", "subtle"),
    [(mode, suite == "deployment") for suite in get_args(Suite) for mode in faults_of(suite)],
)
def test_a_mode_turns_a_success_of_the_same_length_into_a_failure(scene, mode, subtle):
    episode = stage(scene, mode, subtle=subtle)
    rollout, rehearsal, label = episode.rollout, episode.hooks.rehearsal, episode.label
    assert rehearsal.success and not rollout.success and not label.success
    assert (label.mode, label.category) == (mode.mode, mode.category)
    assert FPS <= label.onset_frame < len(rollout.states) - FPS
    # Every draw of a seed has this length, whichever mode it gets and however often it is redrawn.
    assert len(rollout.states) == len(rollout.actions) == 71
    start = episode.hooks.start_frame
    assert start <= label.onset_frame
    np.testing.assert_array_equal(rollout.states[start].qpos, rehearsal.states[start].qpos)


def test_length_follows_the_seed_and_not_the_outcome(scene):
    lengths = [[stage(scene, mode, seed).attempt.frames for seed in range(4)] for mode in (None, grasp.Slip)]
    assert lengths[0] == lengths[1]
    assert len(set(lengths[0])) > 1


def test_a_missed_grasp_dates_from_the_empty_jaws_and_not_from_the_wrong_aim(scene):
    episode = stage(scene, grasp.HighGrasp)
    onset, states = episode.label.onset_frame, episode.rollout.states
    assert episode.hooks.start_frame == 0
    assert states[onset].joints[JAW] < JAW_ON_CUBE - 2 <= states[onset - 1].joints[JAW]


def test_a_slip_dates_from_the_cube_leaving(scene):
    episode = stage(scene, grasp.Slip)
    before, at = episode.rollout.states[episode.label.onset_frame - 1 :][:2]
    assert before.held
    assert distance(at.cube.position, at.tool.position) > distance(before.cube.position, before.tool.position)


def test_a_frozen_camera_repeats_from_the_onset_while_the_fixed_one_goes_on(scene):
    episode = stage(scene, sensing.CameraFrozen)
    onset, wrist = episode.label.onset_frame, np.stack(list(episode.pictures("wrist")))
    assert (wrist[onset:] == wrist[onset - 1]).all()
    assert (wrist[onset] != scene.render("wrist", episode.rollout.states[onset])).any()
    fixed = list(episode.pictures("fixed"))
    assert (fixed[onset] != fixed[-1]).any()


def test_an_actuation_fault_records_the_request(scene):
    episode = stage(scene, actuation.JointOffset)
    gap = episode.rollout.states[-1].joints - episode.rollout.actions[-2]
    np.testing.assert_allclose(gap[:JAW], episode.hooks.offset[:JAW], atol=2)


def test_the_deployed_policy_is_jerkier_than_the_demonstrator(scene):
    def jerk(controller):
        actions = Attempt(scene, controller, 70, np.random.SeedSequence(0)).play(Hooks()).actions
        return np.abs(np.diff(actions, 3, axis=0)).mean()

    assert jerk(suites.deployed_policy) > 2 * jerk(suites.demonstrator)


def test_another_controller_gets_pictures_and_is_given_up_on_if_it_never_succeeds(scene, monkeypatch):
    shapes = set()

    class Idle:
        def act(self, observation):
            shapes.add(observation.image("wrist").shape)
            return observation.joints

    monkeypatch.setattr(staging, "_MAX_DRAWS", 1)
    with pytest.raises(UserError, match="no success"):
        staging.stage(scene, lambda *_: Idle(), np.random.SeedSequence(0))
    assert shapes == {(64, 64, 3)}


def planned(suite, split, task, successes, failures, seed=0):
    return suites.plan(suites.Order(suite, split, task, successes, failures, ["wrist"], 10, 64, seed))


@pytest.mark.parametrize("suite", ["staged", "deployment"])
def test_a_test_split_covers_the_modes_evenly_and_is_shuffled(suite):
    modes = [mode for mode, _ in planned(suite, "test", "place", *suites.default_counts(suite, "test"))]
    counts = Counter(modes)
    assert counts.pop(None) >= 80
    assert counts.total() >= 80
    assert len({mode.mode for mode in counts}) >= 20
    assert len(set(counts.values())) == 1
    assert {mode.category for mode in counts} == {"grasp", "spatial", "scene", "sensing_actuation"}
    assert 25 < modes[:80].count(None) < 55


def test_no_two_episodes_share_a_seed():
    seeds = [
        tuple(episode_seed.generate_state(2))
        for suite, split, task, seed in product(get_args(Suite), get_args(Split), get_args(Task), (0, 1))
        for _, episode_seed in planned(suite, split, task, 10, 10, seed)
    ]
    assert len(set(seeds)) == len(seeds)


def test_the_manual_lists_every_mode():
    manual = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")
    assert [mode.mode for mode in faults_of("staged") if f"`{mode.mode}`" not in manual] == []
