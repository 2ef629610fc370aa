"""Logs, calibration on the robot, and saved alarms."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import toy
from replaying import play, scores
from safetensors.numpy import load_file

import fdjax
from fdjax.runtime import Monitor, MonitorError
from fdjax.runtime.command import main
from fdjax.runtime.records.rollouts import read_rollouts
from fdjax.runtime.score.conformal import Threshold

KNOCKED = toy.episode(124, 80, knocked=45)


def command(*arguments):
    return main(list(map(str, arguments)))


def record(monitor, seeds, task=""):
    curves = []
    for seed in seeds:
        monitor.reset(task)
        curves.append([verdict for verdict in play(monitor, toy.episode(seed, 12)) if verdict.fresh])
    monitor.end()
    return curves


def threshold_of(rollouts, alpha, band):
    levels = [
        {name: np.array([v.channels[name] for v in own]) for name in own[0].channels} for own in rollouts
    ]
    return Threshold.fit([np.array(scores(own)) for own in rollouts], levels, alpha, band)


def test_deployment_day(tmp_path, trained, calibrated, capsys):
    bundle = fdjax.export_bundle(trained, tmp_path / "bundle").folder
    curves = record(Monitor.load(bundle, log_only=True), range(300, 320))
    assert command("mark", bundle, "--success", *range(1, 20), "--failure", 7) == 0
    assert command("calibrate", bundle) == 2
    assert "but there are 18" in capsys.readouterr().err
    assert command("mark", bundle, "--success", 20) == 0
    assert command("calibrate", bundle, "--since", 2) == 2
    assert command("calibrate", bundle) == 0
    expected = threshold_of(curves[:6] + curves[7:], 0.05, band=False)
    assert expected.units
    assert Monitor.load(bundle).threshold() == expected

    assert fdjax.export_bundle(calibrated, bundle).calibrated_on_robot
    assert Monitor.load(bundle).threshold() == expected
    assert command("status", bundle) == 0
    assert "Calibrated on the robot" in capsys.readouterr().out

    (stored,) = bundle.glob("robot/calibrations/*")
    stored.write_text(stored.read_text().replace('"height": ', '"height": 1'))
    with pytest.raises(MonitorError, match="changed or damaged"):
        Monitor.load(bundle)


def test_a_band_for_each_task(bundle):
    logger = Monitor.load(bundle, log_only=True)
    curves = {
        "pick": record(logger, range(300, 305), "pick"),
        "pour": record(logger, range(305, 310), "pour"),
    }
    command("mark", bundle, "--success", *range(1, 11))
    assert command("calibrate", bundle, "--per-task", "--band", "--alpha", 0.25) == 0
    monitor = Monitor.load(bundle)
    for task in curves:
        monitor.reset(task=task)
        verdicts, band = (
            play(monitor, toy.episode(1, 16, knocked=10))[1:],
            threshold_of(curves[task], 0.25, band=True),
        )
        assert [verdict.threshold for verdict in verdicts] == band.levels(15).tolist()
        assert [verdict.alarm for verdict in verdicts] == band.alarms(np.array(scores(verdicts))).tolist()
    with pytest.raises(MonitorError, match="none for 'stir'"):
        monitor.reset(task="stir")


def test_only_whole_unheld_rollouts_count(bundle):
    record(Monitor.load(bundle), [1])
    for spoil in (Monitor.resume, Monitor.close, lambda monitor: monitor.act([np.nan, 0]), Monitor.end):
        monitor = Monitor.load(bundle, log_only=True)
        monitor.reset()
        play(monitor, toy.episode(1, 12))
        spoil(monitor)
        monitor.end()
    logs = bundle / "robot/rollouts"
    (logs / "0006.jsonl").write_text((logs / "0005.jsonl").read_text()[:-9])
    assert [item.flaw for item in read_rollouts(bundle / "robot", monitor.manifest.detector)] == [
        "",
        "it was held",
        "it did not end",
        "fault (not finite)",
        "",
        "its log is damaged",
    ]
    assert read_rollouts(bundle / "robot", "other")[4].flaw == "another detector scored it"


@pytest.mark.parametrize("held", [False, True])
def test_an_alarm_saves_the_seconds_around_it(bundle, capsys, held):
    monitor, path = Monitor.load(bundle), bundle / "robot/alarms/0001.safetensors"
    monitor.reset()
    alarm = next(index for index in range(80) if play(monitor, KNOCKED, frames=[index])[0].alarm)
    assert np.array_equal(load_file(path)["frames.wrist"], KNOCKED.frames[alarm - 40 : alarm + 1])
    for index in range(alarm + 1, 80):
        monitor.observe(
            {"wrist": KNOCKED.frames[index]}, KNOCKED.states[alarm if held else index], index / 10
        )
        if not held:
            monitor.act(KNOCKED.actions[index])
    clip = load_file(path)
    assert np.array_equal(clip["frames.wrist"][:61], KNOCKED.frames[alarm - 40 : alarm + 21])
    assert clip["scores"][40] > clip["thresholds"][40]
    assert command("replay", bundle, 1) == 0
    assert "above the threshold" in path.with_suffix(".html").read_text()
    assert command("replay", bundle, 9) == 2


def test_records_that_cannot_be_written_do_not_stop_the_watching(bundle, caplog):
    monitor = Monitor.load(bundle)
    shutil.rmtree(bundle / "robot")
    (bundle / "robot").touch()
    monitor.reset()
    verdicts = play(monitor, KNOCKED)
    assert any(verdict.alarm for verdict in verdicts) and not any(verdict.fault for verdict in verdicts)
    assert caplog.text.count("cannot write") == 1
    with pytest.raises(MonitorError, match="Cannot write"):
        Monitor.load(bundle)
    assert Monitor.load(bundle, records=bundle.parent / "elsewhere").threshold()


@pytest.mark.parametrize(
    "arguments", [["mark"], ["mark", "--success", 3], ["calibrate", "--alpha", 5], ["end"]]
)
def test_a_mistake_is_one_message(bundle, capsys, arguments):
    assert command(arguments[0], bundle, *arguments[1:]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_commands_load_neither_torch_nor_jax():
    check = "import sys, fdjax.runtime.command; assert not {'torch', 'jax'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_only_the_newest_alarm_clips_are_kept(bundle, monkeypatch):
    monkeypatch.setattr("fdjax.runtime.records.alarm_clips.MOST_KEPT", 3)
    with Monitor.load(bundle) as monitor:
        for _ in range(5):
            monitor.reset()
            play(monitor, toy.episode(100), frames=range(3))
            monitor.fail("hardware", "a cable")
    assert sorted(path.stem for path in (bundle / "robot/alarms").iterdir()) == ["0003", "0004", "0005"]
