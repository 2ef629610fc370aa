"""Deployment day under the real LeRobot, on the simulator. `make test-robot` runs it.

FDJAX_TEST_LEROBOT names LeRobot's virtual environment. FDJAX_TEST_RUN may name a run on the simulator's
demonstrations, to save training one.
"""

import os
import shutil
import subprocess
from pathlib import Path

import lerobot_bench
import numpy as np
import pytest
from replaying import SCRIPT, compare_with_score

import fdjax
from fdjax.runtime.bundle.folder import Bundle
from fdjax.runtime.records.rollouts import read_rollouts
from fdjax.sim import generate
from fdjax.sim.scene import Scene

pytestmark = pytest.mark.lerobot

LOG_ONLY = "--robot.on_alarm=log"
KNOWN = 2
"""A seed among the calibration rollouts: it raises no alarm until something is done to it."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("deployment")


@pytest.fixture(scope="module")
def sim_run(folder):
    if os.environ.get("FDJAX_TEST_RUN"):
        ignored = shutil.ignore_patterns("calibrations")
        return shutil.copytree(os.environ["FDJAX_TEST_RUN"], folder / "run", ignore=ignored)
    demonstrations = generate(folder / "demos", cameras=["wrist"])
    return fdjax.train(demonstrations, folder / "run", config="small").folder


@pytest.fixture(scope="module")
def environment(folder, sim_run):
    """LeRobot's, with the bundle's two distributions installed, offline and with no other change."""
    root = Path(os.environ["FDJAX_TEST_LEROBOT"])

    def pip(*arguments):
        line = [root / "bin/python", "-I", "-m", "pip", "--disable-pip-version-check", *arguments]
        return set(subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout.split())

    bundle = fdjax.export_bundle(sim_run, folder / "bundle").folder
    ours = ("fdjax-runtime", "lerobot_robot_fdjax")
    pip("uninstall", "--quiet", "--yes", *ours)
    before, files = pip("list", "--format=freeze"), set(bundle.rglob("*"))
    pip("install", "--quiet", "--no-index", bundle / "runtime", bundle / "plugin")
    assert {line.split("==")[0] for line in pip("list", "--format=freeze") ^ before} == set(ours)
    assert not any(line.startswith("jax") for line in before)
    assert set(bundle.rglob("*")) == files
    return root


@pytest.fixture(scope="module")
def bench(folder, environment):
    with (
        Scene(fps=lerobot_bench.FPS, size=lerobot_bench.SIZE) as scene,
        lerobot_bench.running(scene, environment, folder / "bundle", folder) as bench,
    ):
        yield bench


@pytest.fixture(scope="module")
def guarded(bench):
    """The bench after the guide's steps: refuse, record, mark, calibrate."""
    assert bench.rollout(0).failure == "SystemExit(2)"
    dataset = ["repo_id=local/rollout_day", "single_task=place", "num_episodes=2", "reset_time_s=1"]
    dataset += ["push_to_hub=false", "video=false"]
    episodic = bench.rollout(
        0, LOG_ONLY, "--strategy.type=episodic", *(f"--dataset.{flag}" for flag in dataset)
    )
    assert episodic.failure is None
    successes = episodic.successes
    while sum(successes) < 19 and len(successes) < 25:
        successes += bench.rollout(len(successes), LOG_ONLY).successes
    assert successes[KNOWN]
    bench.command("mark", "--success", *np.flatnonzero(successes) + 1)
    assert "from 19 successes" in bench.command("calibrate")
    return bench


def logged(bench):
    bundle = Bundle.open(bench.bundle)
    return read_rollouts(bundle.records, bundle.manifest.detector)


def assert_held_still(rollout, until=None):
    """The pose measured at the alarm, the gripper's last target, and nothing else from then on."""
    held = np.array(rollout.sent[rollout.sent_when_held - 1 : until])
    assert len(held) > 10 and (held == held[0]).all()
    assert np.array_equal(held[0, :5], rollout.held_pose[:5])
    assert any(np.isclose(held[0, 5], target[5]) for target in rollout.requested)


def carrying(rollout):
    return rollout.scene.state.held and rollout.scene.state.cube.position[2] > 0.055


def test_each_rollout_is_logged_whole_without_homing_resets_or_pauses(guarded):
    for item in logged(guarded)[:19]:
        assert not item.flaw
        assert abs(len(item.scores) - (lerobot_bench.STEPS / 3 - 1)) <= 2


def test_a_success_is_not_held_and_homes_as_usual(guarded):
    rollouts = [guarded.rollout(seed) for seed in (KNOWN, 100, 101, 102)]
    unheld = [rollout for rollout in rollouts if rollout.held_at is None]
    # One success in twenty may raise a false alarm.
    assert unheld[0] is rollouts[0] and len(unheld) >= 3
    for rollout in unheld:
        assert rollout.successes == [True] and rollout.failure is None and rollout.torque is False
        assert np.allclose(rollout.sent[: len(rollout.requested)], rollout.requested, atol=1e-4)
        assert np.allclose(rollout.sent[-1], rollout.home)


@pytest.mark.parametrize("presses", [1, 2])
def test_a_dropped_cube_leads_to_a_hold_that_ctrl_c_does_not_undo(guarded, presses):
    dropped, pressed = [], []

    def script(rollout):
        if carrying(rollout) and not dropped:
            dropped.append(rollout.time)
            rollout.scene.drop_cube()
        if rollout.held_for(2.5 + 0.5 * len(pressed)) and len(pressed) < presses:
            pressed.append(rollout.time)
            rollout.interrupts = 1

    rollout = guarded.rollout(KNOWN, script=script)
    print(f"Dropped at {dropped[0]:.2f} s, held at {rollout.held_at} s: {rollout.cause}")
    assert dropped[0] < rollout.held_at < dropped[0] + 2 and "above the threshold" in rollout.cause
    assert len(pressed) == presses and rollout.failure == (None if presses == 1 else "SystemExit(1)")
    assert_held_still(rollout)
    assert rollout.torque is True
    assert Path(guarded.command("replay").split(maxsplit=1)[1].strip()).is_file()


def test_a_camera_time_out_holds_with_the_cube_in_the_gripper(guarded):
    def script(rollout):
        if carrying(rollout):
            rollout.camera = None

    rollout = guarded.rollout(KNOWN, "--robot.max_relative_target=20.0", script=script)
    assert "TimeoutError" in rollout.cause and rollout.failure is None
    assert_held_still(rollout)
    assert rollout.torque is True and carrying(rollout)


def test_resuming_ramps_to_the_policys_target(guarded):
    released = []

    def script(rollout):
        if rollout.held_at is None and carrying(rollout):
            rollout.camera = None
        if rollout.held_for(1.0) and not released:
            rollout.camera, rollout.expert.pace = "wrist", 0
            released.extend([len(rollout.sent), np.abs(rollout.requested[-1] - rollout.goal).max()])
            guarded.command("release")

    rollout = guarded.rollout(KNOWN, LOG_ONLY, "--return_to_initial_position=false", script=script)
    assert_held_still(rollout, until=released[0])
    steps = np.abs(np.diff(rollout.sent[released[0] - 1 :], axis=0))
    print(f"A gap of {released[1]:.1f} degrees was closed in steps of at most {steps.max():.2f}.")
    assert released[1] > 10 and steps.max() < 1.6
    assert np.allclose(rollout.sent[-1], rollout.requested[-1], atol=1e-4)
    assert rollout.cause is None and carrying(rollout)
    assert logged(guarded)[-1].flaw


def test_a_swapped_camera_is_a_hold_before_the_first_score(guarded):
    def script(rollout):
        rollout.interrupts = int(rollout.cause is not None)

    rollout = guarded.rollout(KNOWN, "--return_to_initial_position=false", script=script, camera="fixed")
    assert rollout.cause.startswith("wrong view") and rollout.held_at < 0.5


def test_a_person_can_start_and_end_the_episode(guarded):
    orders, watched = {"start": 0.5, "end": 1.5}, []

    def script(rollout):
        watched.extend([rollout.time] if rollout.watching else [])
        for name in [name for name, time in orders.items() if rollout.time >= time]:
            del orders[name]
            guarded.command(name)

    guarded.rollout(KNOWN, LOG_ONLY, "--robot.auto_start=false", "--duration=2.5", script=script)
    assert 0.5 < min(watched) < 0.6 and 1.5 <= max(watched) < 1.7


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--robot.cameras={}", "watches the camera 'wrist'"),
        ("--robot.on_alarm=stop", "Choose hold, callback or log"),
        ("--robot.callback=nowhere:ring", "Cannot load --robot.callback"),
    ],
)
def test_a_mistake_is_refused_before_the_arm_is_touched(guarded, flag, message):
    rollout = guarded.rollout(KNOWN, flag)
    assert rollout.failure == "SystemExit(2)" and not rollout.sent
    assert message in guarded.output().splitlines()[-1]


def test_replayed_datasets_match_score_without_jax(tmp_path, sim_run, environment):
    run, options = shutil.copytree(sim_run, tmp_path / "run"), {"split": "dev", "cameras": ["wrist"]}
    slow = generate(tmp_path / "slow", successes=4, failures=0, **options)
    fast = generate(tmp_path / "fast", successes=1, failures=2, fps=30, seed=1, **options)
    fdjax.calibrate(run, slow, alpha=0.2)
    # A score that is itself the threshold could fall on either side of it.
    other = generate(tmp_path / "other", successes=2, failures=2, seed=2, **options)
    bundle = fdjax.export_bundle(run, tmp_path / "bundle").folder
    command = [environment / "bin/python", "-I", SCRIPT]
    worst, alarms = compare_with_score(command, run, bundle, {other: None, fast: None}, tmp_path)
    print(f"The largest relative difference is {worst:.1e}; alarms: {alarms}.")
    assert worst < 1e-3 and any(alarms)
