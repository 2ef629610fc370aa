"""Calibration refuses what differs from training, and names the likely cause."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import toy

import fdjax
from fdjax.errors import UserError
from fdjax.runtime import Monitor
from fdjax.runtime.command import main as robot_command

SUCCESSES = [toy.episode(200 + seed) for seed in range(19)]
CHANGES = {
    "red and blue swapped": lambda one: replace(one, frames=one.frames[..., ::-1]),
    "is mirrored": lambda one: replace(one, frames=one.frames[:, :, ::-1]),
    "is upside down": lambda one: replace(one, frames=one.frames[:, ::-1, ::-1]),
    "a quarter to the left": lambda one: replace(one, frames=np.rot90(one.frames, axes=(1, 2))),
    "tilt reads .* Most likely a joint was calibrated anew": lambda one: joints(one, 1, [0, 15]),
    "Most likely one has degrees and the other -100..100": lambda one: joints(one, 0.6, 0),
    "joint pan turns the other way": lambda one: joints(one, [-1, 1], [60, 0]),
}


def joints(episode, gain, offset):
    return replace(episode, states=episode.states * gain + offset, actions=episode.actions * gain + offset)


@pytest.mark.parametrize("cause", CHANGES)
def test_rollouts_of_another_setup_are_refused(run, cause):
    with pytest.raises(UserError, match=cause):
        fdjax.calibrate(run, toy.in_memory(*map(CHANGES[cause], SUCCESSES)), all_successful=True)
    assert not (run / "calibrations").exists()


def test_one_broken_rollout_is_named_and_can_be_allowed(run):
    dataset = toy.in_memory(*SUCCESSES[:18], joints(SUCCESSES[18], np.pi / 180, 0))
    with pytest.raises(UserError, match=r"episode 18: its state is .* other units"):
        fdjax.calibrate(run, dataset, all_successful=True)
    allowed = fdjax.calibrate(run, dataset, all_successful=True, allow_mismatch=True, allow_blind=True)
    assert allowed.thresholds[0].suspects == (18,)


@pytest.mark.parametrize("rows", [slice(1, None), slice(5, -8)])
def test_a_training_episode_is_known_after_rows_were_cut(run, rows):
    trained = toy.episode(3)
    cut = toy.Toy(trained.states[rows], trained.actions[rows], trained.frames[rows])
    with pytest.raises(UserError, match=r"1 of these episodes, such as \[19\], were used to train"):
        fdjax.calibrate(run, toy.in_memory(*SUCCESSES, cut), all_successful=True)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, trained):
    return fdjax.export_bundle(trained, tmp_path_factory.mktemp("mismatch") / "bundle").folder


@pytest.mark.parametrize(
    "cause", ["red and blue swapped", "tilt reads .* Most likely a joint was calibrated anew"]
)
def test_the_robot_refuses_them_too(exported, tmp_path, capsys, cause):
    bundle = shutil.copytree(exported, tmp_path / "bundle")
    with Monitor.load(bundle, log_only=True, check_views=False) as monitor:
        for episode in map(CHANGES[cause], SUCCESSES[:9]):
            monitor.reset()
            for index in range(24):
                monitor.observe({"wrist": episode.frames[index]}, episode.states[index], index / 10)
                monitor.act(episode.actions[index])
            monitor.end()
    robot_command(["mark", str(bundle), "--success", *map(str, range(1, 10))])
    assert robot_command(["calibrate", str(bundle), "--alpha", "0.1"]) == 2
    assert re.search(cause, capsys.readouterr().err)
    assert robot_command(["calibrate", str(bundle), "--alpha", "0.1", "--allow-mismatch"]) == 0
