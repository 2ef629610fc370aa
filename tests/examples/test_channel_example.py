"""A channel from outside, from training to the live monitor."""

import shutil
import sys
import uuid

import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
from outside import EXAMPLES, flags, on_the_robot

import fdjax
from fdjax.cli.main import main
from fdjax.runtime import Monitor, MonitorError

PLUGIN = EXAMPLES / "joint_range_channel.py"
NAME = "joint_range_channel:JointRange"
WATCH = """
from fdjax_runtime import Monitor
monitor, verdicts = Monitor.load(bundle, plugins=arguments), []
monitor.reset()
for tick, frame in enumerate(frames):
    verdicts.append(monitor.observe({"wrist": frame}, states[tick], time=tick / 10))
    monitor.act(actions[tick])
print(json.dumps([[v.score, v.alarm, v.reason] for v in verdicts if v.fresh]))
"""
TEMPLATE = """
import numpy as np
class Mine:
    name, history = "mine", 2
    def read(self, trace): return trace.trajectory.states[:, 0]
    def explain(self, trace): return "Because."
"""


def straying():
    """The second joint drifts far beyond the demonstrations', and follows its commands all the while."""
    episode = toy.episode(200)
    drift = np.maximum(np.arange(41) - 10, 0)[:, None] * np.array([0, 2.5], np.float32)
    states = episode.states + drift[:-1]
    return toy.Toy(states, episode.actions + drift[1:], np.stack([toy.view(state) for state in states]))


@pytest.fixture(scope="module")
def extended(tmp_path_factory, calibrated, demos, rollouts, tiny):
    run = shutil.copytree(calibrated, tmp_path_factory.mktemp("runs") / "extended")
    plugin, settings = ["--plugin", str(PLUGIN)], flags(tiny | {"score.channels": f"default,{NAME}"})
    assert main(["train", str(demos), "--out", str(run), *plugin, *settings]) == 0
    assert (
        main(["calibrate", str(run), str(rollouts), "--all-successful", "--episodes", "0:19", *plugin]) == 0
    )
    return run


def with_mine(run, demos, tiny, folder, old="", new=""):
    file = folder / f"mine_{uuid.uuid4().hex}.py"
    file.write_text(TEMPLATE.replace(old, new))
    return fdjax.train(
        demos, run, overrides=tiny | {"score.channels": f"{file.stem}:Mine"}, plugins=file
    ), file


def test_adding_it_changes_no_other_channel_and_keeps_the_earlier_threshold(extended, calibrated, rollouts):
    run = fdjax.Run.open(extended, plugins=PLUGIN)
    (before,), (after,) = fdjax.Run.open(calibrated).curves(rollouts, [24]), run.curves(rollouts, [24])
    assert list(after.channels) == [*before.channels, "joint range"]
    for name, values in before.channels.items():
        np.testing.assert_array_equal(after.channels[name], values)
    (without,) = fdjax.Run.open(extended, {"score.channels": "default"}).curves(rollouts, [24])
    np.testing.assert_array_equal(without.thresholds, before.thresholds)


def test_it_alarms_offline_and_on_the_robot_alike(extended, tmp_path):
    run, episode = fdjax.Run.open(extended, plugins=PLUGIN), straying()
    (curve,) = run.curves(toy.in_memory(episode))
    assert curve.top_channels[-1] == "joint range" and curve.alarms[-1]
    table = pq.read_table(fdjax.score(run, toy.in_memory(episode), tmp_path / "scores.parquet").path)
    np.testing.assert_array_equal(table["channel.joint range"], curve.channels["joint range"])

    bundle = fdjax.export_bundle(run, tmp_path / "bundle").folder
    scores, alarms, reasons = zip(*on_the_robot(WATCH, bundle, episode, PLUGIN), strict=True)
    np.testing.assert_allclose(scores, curve.scores, atol=5e-3)
    assert list(alarms) == curve.alarms.tolist()
    assert reasons[-1].endswith("Joint tilt is outside the range of the demonstrations.")


def test_a_copied_run_or_bundle_imports_nothing_unasked(extended, demos, rollouts, tiny, tmp_path, capsys):
    bundle = fdjax.export_bundle(extended, tmp_path / "bundle", plugins=PLUGIN).folder
    del sys.modules[PLUGIN.stem]
    out = tmp_path / "out"
    for attempt in (
        lambda: fdjax.Run.open(extended),
        lambda: fdjax.Run.open(extended, plugins=["joint_range", "joint_range_channel:Other"]),
        lambda: fdjax.train(demos, extended, overrides=tiny),
        lambda: fdjax.train(demos, out, init=extended),
        lambda: fdjax.validate(extended, rollouts),
        lambda: fdjax.calibrate(extended, rollouts, all_successful=True),
        lambda: fdjax.evaluate(extended, rollouts, out),
        lambda: fdjax.export_bundle(extended, out),
        lambda: fdjax.fuse(extended, "progress", out),
        lambda: fdjax.train_progress(extended, demos, all_successful=True),
    ):
        with pytest.raises(fdjax.UserError, match="--plugin joint_range_channel"):
            attempt()
    with pytest.raises(MonitorError, match="plugins="):
        Monitor.load(bundle)
    assert main(["score", str(extended), str(rollouts), "--out", str(tmp_path / "scores.parquet")]) == 2
    assert NAME in capsys.readouterr().err
    assert PLUGIN.stem not in sys.modules
    assert Monitor.load(bundle, plugins=NAME).threshold() is not None


def test_a_channel_that_the_run_has_not_fitted_is_refused_with_the_way_to_fit_it(trained, rollouts):
    run = fdjax.Run.open(trained, {"score.channels": f"stall,{NAME}"}, PLUGIN)
    with pytest.raises(fdjax.UserError, match=r"has not fitted the channel 'joint range'.*fdjax train"):
        run.curves(rollouts)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("states[:, 0]", "states[:, 0].cumsum()", "Raise its history"),
        (
            "trace.trajectory.states[:, 0]",
            "np.full(trace.steps, trace.memory.setdefault(0, trace.steps))",
            "keep what must",
        ),
        ("states[:, 0]", "states[:, 0][::-1]", "depend on a later tick"),
        ("states[:, 0]", "states", r"values of shape \(\d+, 2\)"),
        ("states[:, 0]", "states[:, 0] * np.nan", "not finite"),
        ("def explain", "def describe", "is no Channel: it lacks explain"),
        ('"mine"', '"unfamiliar view"', "Two channels are called"),
        ('"mine"', '"progress"', "cannot be called"),
    ],
)
def test_a_faulty_channel_is_refused_and_leaves_the_run_as_it_was(
    run, demos, rollouts, tiny, tmp_path, old, new, message
):
    with pytest.raises(fdjax.UserError, match=message):
        with_mine(run, demos, tiny, tmp_path, old, new)
    assert len(next(fdjax.Run.open(run).curves(rollouts, 0)).channels) == 11


def test_an_edit_of_its_code_needs_a_new_fit_and_a_new_threshold(run, demos, rollouts, tiny, tmp_path):
    opened, file = with_mine(run, demos, tiny, tmp_path)
    fdjax.calibrate(opened, rollouts, all_successful=True, episodes="0:19", allow_blind=True)
    file.write_text(TEMPLATE.replace("[:, 0]", "[:, 1] * 1"))
    del sys.modules[file.stem]
    with pytest.raises(fdjax.UserError, match="fitted it with other code"):
        fdjax.calibrate(opened, rollouts, all_successful=True, episodes="0:19")
    again = fdjax.train(demos, run, overrides=tiny | {"score.channels": [sys.modules[file.stem].Mine]})
    with pytest.raises(fdjax.UserError, match="made under other conditions"):
        again.curves(rollouts)
    with pytest.raises(fdjax.UserError, match=r"the score was with \w+:Mine and without stall\."):
        fdjax.Run.open(again, {"score.channels": "stall"}).curves(rollouts)
