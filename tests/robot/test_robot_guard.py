"""The hold and the ramp, over an arm of two joints. The second is a gripper."""

import os
import threading
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from rig import Rig, dead

from fdjax.runtime import MonitorError
from fdjax.runtime.live.controls import Listener, order


def join_callbacks():
    for thread in threading.enumerate():
        if thread.name == "fdjax callback":
            thread.join(60)


@pytest.mark.parametrize(("feed_sent", "fed"), [(False, 40), (True, 35)])
def test_the_monitor_gets_the_kind_of_action_that_the_datasets_store(bundle, feed_sent, fed):
    rig = Rig(bundle, feed_sent=feed_sent)
    assert rig.step()["pan"] == 35
    assert [target["pan"] for target in rig.fed] == [fed]
    assert rig.step(pan=np.nan) == {"pan": 33, "gripper": 25}
    assert rig.guard.cause.fault == "not finite"
    assert np.isfinite([list(sent.values()) for sent in rig.sent]).all()


def test_a_hold_keeps_the_measured_pose_and_the_grip_until_released(bundle):
    rig = Rig(bundle)
    rig.step()
    held = {"pan": 33, "gripper": 25}
    assert rig.step(camera="top") == held
    rig.pose = {"pan": 20.0, "gripper": 23.0}
    rig.guard.wait()
    rig.guard.end_episode(rearm=True)
    assert rig.guard.command({"pan": 0.0, "gripper": 0.0}, watched=False) == held
    assert [rig.step(90, 90) for _ in range(60)] == [held] * 60
    assert all(sent == held for sent in rig.sent[1:]) and rig.guard.supporting


def test_a_release_ramps_to_the_target_however_long_the_loop_waited(bundle):
    rig = Rig(bundle, on_alarm="log")
    rig.step()
    rig.guard.broke("a camera timed out")
    rig.guard.release()
    rig.time += 10
    path = [33.0]
    while rig.guard.supporting:
        path.append(rig.step(93, 25)["pan"])
    assert path[-1] == 93 and np.abs(np.diff(path)).max() <= 1.5 and len(path) <= 62
    assert rig.monitor.verdict.score is not None


def test_without_a_hold_a_fault_is_reported_and_watching_starts_again(bundle, caplog):
    heard = []
    rig = Rig(bundle, on_alarm="callback", callback=heard.append)
    rig.step(camera="top")
    for _ in range(70):
        assert rig.step() != {"pan": 30, "gripper": 30}
    join_callbacks()
    assert heard[0].fault == "missing camera" and "ALARM" in caplog.text
    assert rig.guard.cause is None and rig.monitor.verdict.score is not None


def test_a_callback_that_fails_ends_in_a_hold(bundle):
    rig = Rig(bundle, on_alarm="callback", callback=lambda verdict: 1 / 0)
    rig.step(camera="top")
    join_callbacks()
    assert rig.guard.cause.fault == "missing camera"


def test_a_hold_that_does_not_reach_the_arm_is_said_once_and_not_called_a_hold(bundle):
    rig = Rig(bundle)
    rig.step()
    rig.measure = rig.pin = dead
    with mock.patch("fdjax.runtime.live.journal.log.error") as error:
        for _ in range(5):
            rig.step()
    said = [call.args[0] % call.args[1:] for call in error.call_args_list]
    assert len(said) == 2 and "could not send" in said[0] and "TRYING to hold" in said[1]


def test_a_dead_bus_never_raises_into_the_loop(bundle):
    rig = Rig(bundle)
    last = rig.step()
    rig.measure = rig.pin = dead
    assert [rig.step(), rig.step()] == [last, last]
    assert rig.guard.cause.fault == "hardware"


def test_nothing_is_watched_between_episodes(bundle):
    rig = Rig(bundle, auto_start=False)
    rig.step(camera="top")
    rig.guard.start_episode()
    rig.step()
    rig.guard.end_episode(rearm=True)
    rig.step(camera="top")
    assert len(rig.fed) == 1 and rig.guard.cause is None


def test_orders_reach_a_running_robot_and_never_a_later_one(tmp_path):
    (tmp_path / "running/robot-000000").mkdir(parents=True)
    (tmp_path / "running/robot-000000/release").touch()
    os.utime(tmp_path / "running/robot-000000", (0, 0))
    obeyed = []
    listener = Listener(
        tmp_path, {name: lambda name=name: obeyed.append(name) for name in ("release", "end")}
    )
    order(tmp_path, "end", timeout=60)
    listener.stop()
    assert obeyed == ["end"]
    with pytest.raises(MonitorError, match="No guarded robot"):
        order(tmp_path, "release", timeout=0.1)
    assert len(list((tmp_path / "running").iterdir())) == 1


def test_an_order_frees_only_the_robot_that_it_names(tmp_path):
    freed = []
    left, right = (
        Listener(tmp_path, {"release": partial(freed.append, name)}, name) for name in ("left", "right")
    )
    for robot in (None, "third"):
        with pytest.raises(MonitorError, match=f"{left.name}, {right.name}. Name one"):
            order(tmp_path, "release", robot=robot)
    order(tmp_path, "release", 60, "right")
    order(tmp_path, "release", 60, left.name)
    left.stop(), right.stop()
    assert freed == ["right", "left"]


@pytest.mark.parametrize("mode", ["hold", "callback", "log"])
@pytest.mark.parametrize(
    ("mishap", "fault"),
    [
        (lambda rig: (setattr(rig, "pin", dead), rig.guard.wait()), "hardware"),
        (lambda rig: rig.guard.command({"pan": np.inf, "gripper": 20}), "not finite"),
        (lambda rig: rig.guard.command({"pan": np.nan, "gripper": 20}, watched=False), "not finite"),
        (lambda rig: rig.guard.command([40, 20]), "joints"),
        (lambda rig: rig.guard.command({"pan": None, "gripper": 20}), "joints"),
        (lambda rig: rig.guard.see({}, {"pan": "up"}), "joints"),
        (lambda rig: (rig.pose.update(pan=np.nan), rig.step()), "not finite"),
        (lambda rig: (rig.guard.end_episode(rearm=True), rig.monitor.close(), rig.step()), "no episode"),
    ],
)
def test_no_mishap_raises_or_reaches_a_motor_and_each_ends_in_a_hold(bundle, mode, mishap, fault):
    rig = Rig(bundle, on_alarm=mode, callback=lambda verdict: None)
    rig.step()
    mishap(rig)
    held = rig.step(90, 90)
    assert rig.guard.cause.fault == fault and rig.guard.supporting
    assert held["pan"] in (33, 35) and held["gripper"] == 25
    assert np.isfinite([list(sent.values()) for sent in rig.sent]).all()


def test_tensors_that_require_grad_are_commands(bundle):
    rig = Rig(bundle)
    assert rig.step(*torch.tensor([32.0, 28.0], requires_grad=True)) == {"pan": 32, "gripper": 28}
    assert rig.guard.cause is None
