"""Deployment day under the real LeRobot, on the simulator. `make test-robot` runs it.

FDJAX_TEST_LEROBOT names LeRobot's virtual environment. FDJAX_TEST_RUN may name a run on the simulator's
demonstrations, to save training one.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import lerobot_bench
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
from replaying import SCRIPT, compare_with_score

import fdjax
from fdjax.runtime.bundle.folder import Bundle
from fdjax.runtime.records.rollouts import read_rollouts
from fdjax.sim import generate
from fdjax.sim.scene import Scene
from fdjax.sim.state import JOINT_COLUMNS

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
    """The bench after the guide's steps: record, mark, calibrate."""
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
        ("--robot.on_alarm=stop", "Choose hold, retry, callback or log"),
        ("--robot.on_alarm=retry", "--strategy.type=guarded"),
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


def test_lerobot_score_saves_the_scores_and_the_progress(tmp_path, sim_run, environment):
    run = shutil.copytree(sim_run, tmp_path / "run")
    data = generate(tmp_path / "data", successes=6, failures=0, split="dev", cameras=["wrist"])
    fdjax.train_progress(run, data, overrides={"progress.steps": 100, "progress.supervision": "successes"})
    bundle = fdjax.export_bundle(run, tmp_path / "bundle").folder
    flags = ["--repo_id=local/data", f"--root={data}", "--episodes=[0,2]", "--reward_model.type=fdjax"]
    flags += [f"--reward_model.bundle={bundle}", "--reward_model.device=cpu"]
    flags += ["--reward_model.discover_packages_path=fdjax_runtime.rewards"]
    command = [environment / "bin/python", "-I", "-m", "lerobot.scripts.lerobot_score", *flags]
    subprocess.run(command, check=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    saved = pq.read_table(data / "scores/fdjax.parquet").to_pydict()
    progress = np.array(saved["progress"])[np.equal(saved["episode_index"], 2)]
    assert set(saved["episode_index"]) == {0, 2} and np.isfinite(saved["score"]).all()
    assert progress[-1] > progress[0] + 0.3
    script = [environment / "bin/python", "-I", Path(__file__).with_name("predict_with_lerobot.py")]
    printed = subprocess.run(
        [*script, bundle, data, "2"], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    np.testing.assert_allclose(json.loads(printed)[-len(progress) :], progress, atol=1e-3)


RETRY = "--strategy.on_alarm=retry"
LEADER = ("--teleop.type=so101_leader", "--teleop.port=leader")


def recording(folder):
    flags = [
        "repo_id=local/rollout_day",
        "single_task=place",
        "push_to_hub=false",
        "video=false",
        f"root={folder}",
    ]
    return [f"--dataset.{flag}" for flag in flags]


def recorded(folder):
    table = pq.read_table(folder / "data", columns=["episode_index", "action", "intervention"])
    return {name: np.array(values) for name, values in table.to_pydict().items()}


def assert_all_were_sent(actions, rollout):
    sent = iter(rollout.sent)
    assert all(any(np.allclose(action, each, atol=1e-4) for each in sent) for action in actions)


def pulling_out(then=lambda rollout: None):
    """Takes the cube from the jaws once, and puts it where it was."""
    cubes, pulled = [], []

    def script(rollout):
        cubes.append(rollout.scene.state.cube)
        if carrying(rollout) and not pulled:
            pulled.append(rollout.time)
            rollout.scene.put_cube(cubes[0].position, cubes[0].yaw)
        then(rollout)

    return script


def once(*steps):
    """A script of conditions with their actions, each done once and in order."""
    left = list(steps)

    def script(rollout):
        if left and left[0][0](rollout):
            left.pop(0)[1](rollout)

    return script


def after(seconds, driver):
    since = []

    def condition(rollout):
        since.extend([rollout.time] * (rollout.driver == driver))
        return bool(since) and rollout.time >= since[0] + seconds

    return condition


def key(typed):
    return lambda rollout: rollout.press(typed)


def test_a_retry_finishes_the_task_and_is_recorded_as_it_was_sent(guarded, tmp_path):
    flags = [RETRY, "--duration=60", "--strategy.episode_seconds=9", "--dataset.num_episodes=1"]
    rollout = guarded.strategy(KNOWN, *flags, *recording(tmp_path / "data"), script=pulling_out())
    assert rollout.failure is None and rollout.drivers[:3] == ["policy", "retry", "policy"]
    assert (
        rollout.successes == [True]
        and rollout.torque is False
        and np.allclose(rollout.sent[-1], rollout.home)
    )
    assert_all_were_sent(recorded(tmp_path / "data")["action"], rollout)
    assert pq.read_table(tmp_path / "data/data")["fdjax_retry"].to_numpy().sum() > 10


def test_a_retry_empties_the_queue_of_rtc(guarded):
    marks = []
    back = (
        lambda rollout: rollout.drivers[:3] == ["policy", "retry", "policy"],
        lambda rollout: marks.append(len(rollout.sent)),
    )
    script = pulling_out(once(back, (after(1.5, "policy"), key("q"))))
    flags = [RETRY, "--inference.type=rtc", "--duration=30", "--return_to_initial_position=false"]
    rollout = guarded.strategy(KNOWN, *flags, script=script)
    assert rollout.failure is None and rollout.chunked
    steps = np.abs(np.diff(rollout.sent[marks[0] - 3 : marks[0] + 30], axis=0))[:, :5]
    assert 0 < steps.max() < 4


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (key(" "), "a person stopped it"),
        (lambda rollout: setattr(rollout, "blocked_at", rollout.goal), "collision"),
        (lambda rollout: setattr(rollout, "camera", None), "TimeoutError"),
        (lambda rollout: setattr(rollout, "broken", "stub"), "ConnectionError"),
        (lambda rollout: setattr(rollout, "interrupts", 1), None),
    ],
)
def test_a_retry_that_is_broken_off_leaves_the_arm_where_it_is_with_its_torque(guarded, mishap, cause):
    there = []

    def strike(rollout):
        there.append(rollout.goal)
        mishap(rollout)

    script = once((carrying, key("r")), (after(0.15, "retry"), strike), (after(1, "hold"), key("q")))
    rollout = guarded.strategy(KNOWN, RETRY, "--strategy.retry_speed=40", script=script)
    assert rollout.failure is None and rollout.torque is True and (cause or "") in (rollout.cause or "")
    assert rollout.drivers == ["policy", "retry", "hold"][: 3 if cause else 2]
    assert np.abs(rollout.sent[-1] - there[0])[:5].max() < 4


def test_a_hand_over_records_what_the_person_sent_and_no_hold_reaches_the_next_episode(guarded, tmp_path):
    aligned = []

    def take(rollout):
        aligned.append(rollout.stiff and np.allclose(rollout.leader, rollout.goal, atol=1e-3))
        rollout.press("h")

    def lead(rollout):
        aligned.append(not rollout.stiff)
        rollout.leader = rollout.leader + np.array([6, -6, 0, 0, 0, 0])

    steps = [(after(2.5, "hold"), take), (after(0.2, "person"), lead), (after(1, "person"), key(" "))]
    steps += [(after(0.2, "hold"), key("f")), (after(1, "hold"), key("n")), (after(0.2, "policy"), key("n"))]
    steps += [(lambda rollout: rollout.watching, lambda rollout: None), (after(0.5, "policy"), key("q"))]
    flags = ["--strategy.on_alarm=hand_over", "--duration=60", "--strategy.reset_seconds=1", *LEADER]
    rollout = guarded.strategy(KNOWN, *flags, *recording(tmp_path / "data"), script=pulling_out(once(*steps)))
    assert rollout.failure is None and aligned == [True, True]
    assert rollout.drivers == ["policy", "hold", "person", "hold", "policy"]
    rows = recorded(tmp_path / "data")
    assert_all_were_sent(rows["action"], rollout)
    corrected = rows["action"][rows["intervention"]]
    assert np.allclose(corrected[-1, :2] - corrected[0, :2], [6, -6], atol=0.1) and set(
        rows["episode_index"]
    ) == {0, 1}
    assert logged(guarded)[-2].alarms == (False,) and logged(guarded)[-2].success is False


def test_under_dagger_an_alarm_pauses_and_the_person_is_not_locked_out(guarded, tmp_path):
    def lead(rollout):
        rollout.lays_table = False
        rollout.leader = rollout.leader + np.array([6, -6, 0, 0, 0, 0])

    steps = [(after(4, "hold"), key("\t")), (after(0.2, "person"), lead), (after(1, "person"), key("\t"))]
    steps += [
        (after(0.5, "hold"), key(" ")),
        (after(0.2, "policy"), lambda rollout: setattr(rollout, "interrupts", 1)),
    ]
    flags = ["--strategy.type=dagger", "--strategy.record_autonomous=true", "--duration=60", *LEADER]
    rollout = guarded.rollout(KNOWN, *flags, *recording(tmp_path / "data"), script=pulling_out(once(*steps)))
    assert rollout.failure is None and rollout.drivers == ["policy", "hold", "person", "hold", "policy"]
    rows = recorded(tmp_path / "data")
    assert_all_were_sent(rows["action"], rollout)
    corrected = rows["action"][rows["intervention"]]
    assert np.allclose(corrected[-1], rollout.leader, atol=1e-3) and logged(guarded)[-1].alarms == (False,)


def test_under_dagger_a_pause_is_no_stall(guarded, tmp_path):
    steps = [
        (after(1, "policy"), key(" ")),
        (after(12, "hold"), lambda rollout: setattr(rollout, "interrupts", 1)),
    ]
    flags = ["--strategy.type=dagger", "--duration=60", *LEADER, *recording(tmp_path / "data")]
    rollout = guarded.rollout(KNOWN, *flags, script=once(*steps))
    assert rollout.failure is None and rollout.torque is False and not logged(guarded)[-1].alarms


def test_two_arms_go_back_and_hold_together(guarded, tmp_path, tiny):
    joints = [f"{side}_{name}" for side in ("left", "right") for name in JOINT_COLUMNS]
    episodes = [toy.episode(seed) for seed in range(12)]
    for episode in episodes:
        episode.states, episode.actions = np.tile(episode.states, 6), np.tile(episode.actions, 6)
    run = fdjax.train(
        toy.write(tmp_path / "demos", episodes, joints=joints), tmp_path / "run", overrides=tiny
    )
    bundle = fdjax.export_bundle(run, tmp_path / "bundle").folder
    script = once(
        (after(2.5, "policy"), key("r")), (after(0.3, "retry"), key(" ")), (after(1, "hold"), key("q"))
    )
    flags = [f"--strategy.bundle={bundle}", "--strategy.on_alarm=log", "--strategy.check_views=false"]
    rollout = guarded.strategy(KNOWN, *flags, script=script, bimanual=True)
    right = np.array(rollout.right)[:, 0]
    assert rollout.failure is None and rollout.drivers == ["policy", "retry", "hold"]
    assert 0 < right[-1] < right.max() - 0.5 and len(set(right[-20:])) == 1
    assert rollout.torques == {"stub": True, "right": True}


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--strategy.on_alarm=hand_over", "needs a leader arm"), ("--strategy.tries=0", "tries is 0")],
)
def test_the_strategy_refuses_a_mistake_before_the_arm_moves(guarded, flag, message):
    rollout = guarded.strategy(KNOWN, flag)
    assert rollout.failure == "SystemExit(2)" and not rollout.sent and message in guarded.output()
