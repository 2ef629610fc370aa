"""The way back, the tries, and the hand-over."""

import threading

import gymnasium
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig, dead

from fdjax.runtime import Guard, Monitor, MonitorError, Retrying, Verdict
from fdjax.runtime.recovery.path import Path
from fdjax.runtime.recovery.way_back import WayBack

SPEED, OPEN, SHUT = 30.0, 40.0, 10.0


class Picking(Rig):
    """It pans for 2 s, grips, and pans on. The monitor's faults are real, and its alarms are `ringing`."""

    def __init__(self, bundle, **options):
        self.resets, self.ringing, self.lag = [], False, 0.5
        options = {"on_alarm": "retry", "retry_speed": SPEED, "reset_policy": self.reset} | options
        super().__init__(bundle, **options)
        observe, act = self.monitor.observe, self.monitor.act
        self.monitor.observe = lambda *given: self._scripted(observe(*given))
        self.monitor.act = lambda target: self._scripted(act(target))

    def _scripted(self, verdict):
        if verdict.fault:
            return verdict
        return Verdict(2.0 * self.ringing, self.ringing, "it rings" * self.ringing, None, 1.0, time=self.time)

    def reset(self):
        self.resets.append(self.pose["pan"])

    def drive(self, target):
        self.pin(target)

    def step(self, pan=90.0, gripper=SHUT, camera="wrist"):
        before = dict(self.pose)
        sent = super().step(pan, gripper, camera)
        self.pose = before if self.lag is None else {name: at - self.lag for name, at in sent.items()}
        # An object keeps the jaws apart.
        self.pose["gripper"] = max(self.pose["gripper"], 25.0)
        return sent

    def pick(self, steps=120):
        start = self.pose["pan"]
        for step in range(steps):
            self.step(start + step / 4, OPEN if step < 60 else SHUT)

    def alarm(self):
        self.ringing = True
        self.step()
        self.ringing = False

    def go_back(self):
        way = []
        while self.guard.driver == "retry":
            way.append(self.step(self.pose["pan"]))
        return np.array([list(sent.values()) for sent in way])


@given(st.integers(0, 1000), st.floats(5, 200), st.sampled_from([10, 30, 200]))
def test_the_way_back_keeps_to_the_path_and_to_its_speed(seed, speed, rate):
    points = np.random.default_rng(seed).normal(0, 3, (20, 3)).cumsum(axis=0)
    poses = [dict(zip(("a", "b", "gripper"), point, strict=True)) for point in points]
    way, targets = WayBack(poses, poses[0] | {"gripper": 1e3}, speed, 1.0, 0.0), [poses[0]]
    while not way.arrived:
        targets.append(way.step(targets[-1], len(targets) / rate))
    sent = np.array([list(target.values()) for target in targets])
    assert np.abs(np.diff(sent[:, :2], axis=0)).max() <= speed / rate + 1e-9
    assert np.allclose(sent[-1], points[-1]) and way.passed == len(points) - 1
    starts, steps = points[:-1], np.diff(points, axis=0)
    for point in sent[:: len(sent) // 10 + 1]:
        along = np.clip(((point - starts) * steps).sum(axis=1) / np.square(steps).sum(axis=1), 0, 1)
        assert np.abs(starts + along[:, None] * steps - point).max(axis=1).min() < 1e-6


@pytest.mark.parametrize(("jaws", "dips"), [(SHUT, False), (25.0, True)])
def test_only_jaws_that_hold_something_go_down_again(jaws, dips):
    heights, grips = [*range(20, 0, -1), *range(30)], [SHUT] * 20 + [OPEN] * 30
    poses = [{"height": float(height), "gripper": grip} for height, grip in zip(heights, grips, strict=True)]
    way, sent = WayBack(poses, {"height": 20.0, "gripper": jaws}, SPEED, 4.0, 0.0), [poses[0]]
    while not way.arrived:
        sent.append(way.step(sent[-1], len(sent) / 30))
    assert (min(pose["height"] for pose in sent) < 5) == dips and sent[-1] == poses[-1]


def test_the_goal_lies_before_the_score_rose_and_before_the_grip():
    def goal(rises, grips):
        path = Path()
        for tick in range(100):
            path.add(tick / 10, {"pan": float(tick), "gripper": OPEN if tick < grips else SHUT})
            path.note(Verdict(0.9 if tick >= rises else 0.1, threshold=1.0, time=tick / 10))
        return path.way_back()[-1]["pan"]

    assert 30 < goal(rises=50, grips=90) < 50 and 10 < goal(rises=95, grips=50) < 30


def test_an_alarm_leads_back_to_open_jaws_and_to_a_fresh_policy(bundle):
    rig = Picking(bundle)
    rig.pick()
    rig.alarm()
    way, fed = rig.go_back(), len(rig.fed)
    assert (np.diff(way[:-1, 0]) <= 1e-9).all() and np.abs(np.diff(way[:-1, 0])).max() <= SPEED / 30 + 1e-9
    assert way[0, 1] == SHUT and way[-2, 1] == OPEN and way[-2, 0] < 45
    assert len(rig.resets) == rig.guard.retries == 1 and fed == 121
    rig.pick(20)
    assert rig.guard.driver == "policy" and rig.monitor.verdict.score is not None


def test_a_retry_can_undo_the_whole_episode(bundle):
    rig = Picking(bundle, retry_seconds=np.inf)
    start = rig.pose["pan"]
    rig.pick(), rig.pick()
    rig.alarm()
    assert rig.go_back()[-2, 0] == pytest.approx(start, abs=1)


def test_commands_outside_an_episode_are_said_to_be_unwatched(bundle, caplog):
    rig = Picking(bundle)
    rig.pick(5)
    rig.guard.end_episode()
    rig.pick(5)
    assert caplog.text.count("NOT watching") == 1


def test_after_its_tries_it_holds_and_the_next_episode_has_new_ones(bundle):
    rig = Picking(bundle, tries=2)
    for _ in range(3):
        rig.pick(70)
        rig.alarm()
        rig.go_back()
    assert len(rig.resets) == 2 and rig.guard.cause.reason == "it rings"
    rig.guard.start_episode()
    assert rig.guard.retries == 0


def from_another_thread(rig):
    sent = len(rig.sent)
    (thread := threading.Thread(target=rig.guard.hold)).start()
    thread.join()
    assert len(rig.sent) == sent


@pytest.mark.parametrize(
    ("mishap", "fault"),
    [
        (lambda rig: setattr(rig, "lag", None), "collision"),
        (lambda rig: rig.step(camera="top"), "missing camera"),
        (lambda rig: rig.pose.update(pan=np.nan), "not finite"),
        (lambda rig: setattr(rig, "drive", dead), "hardware"),
        (lambda rig: rig.guard.broke("a camera timed out"), "hardware"),
        (lambda rig: rig.guard.end_episode(), None),
        (from_another_thread, None),
    ],
)
def test_whatever_goes_wrong_on_the_way_back_ends_in_a_hold(bundle, mishap, fault):
    rig = Picking(bundle)
    rig.pick()
    rig.alarm()
    for _ in range(5):
        rig.step()
    there = rig.pose["pan"]
    mishap(rig)
    sent = [rig.step()["pan"] for _ in range(40)]
    assert rig.guard.cause.fault == fault and not rig.resets and rig.guard.supporting
    assert len(set(sent[-10:])) == 1 and abs(sent[-1] - there) < 2
    assert min(sent) >= there - 0.15 * SPEED - SPEED / 30


def test_a_stopped_retry_goes_on_from_where_it_was(bundle):
    rig = Picking(bundle)
    rig.pick()
    rig.guard.retry()
    for _ in range(10):
        rig.step()
    rig.guard.hold()
    stopped = rig.step()["pan"]
    rig.guard.retry()
    assert rig.go_back()[:, 0].max() < stopped + 1.5


def test_a_fault_is_never_retried_and_neither_is_anything_by_default(bundle):
    faulty, plain = Picking(bundle), Picking(bundle, on_alarm="hold")
    faulty.pick(20), plain.pick(20)
    faulty.step(camera="top"), plain.alarm()
    assert faulty.guard.driver == plain.guard.driver == "hold"
    with pytest.raises(MonitorError, match="needs reset_policy"):
        Guard(plain.monitor, plain, on_alarm="retry")


def test_a_policy_that_cannot_be_reset_is_held(bundle):
    rig = Picking(bundle, reset_policy=dead)
    rig.pick()
    rig.alarm()
    rig.go_back()
    assert "reset_policy failed" in rig.guard.cause.reason


def test_a_command_from_before_a_release_never_reaches_the_arm(bundle):
    rig = Picking(bundle, on_alarm="hold")
    rig.pick(20)
    rig.alarm()
    held = rig.sent[-1]
    rig.guard.release()
    assert rig.guard.command({"pan": 0.0, "gripper": 0.0}) == held and not rig.resets
    assert rig.step()["pan"] > held["pan"] and len(rig.resets) == 1


def test_a_person_is_neither_scored_nor_locked_out(bundle):
    rig = Picking(bundle, on_alarm="hold")
    rig.pick(20)
    rig.alarm()
    fed, rig.ringing = len(rig.fed), True
    rig.guard.hand_over()
    way = [rig.step(60.0, OPEN)["pan"] for _ in range(60)]
    assert way[-1] == 60 and np.abs(np.diff(way)).max() < 1.5 and len(rig.fed) == fed
    rig.ringing = False
    rig.guard.release()
    rig.pick(20)
    assert rig.guard.driver == "policy" and len(rig.resets) == 1 and rig.monitor.verdict.score is not None


class Looking(gymnasium.Env):
    """The camera is knocked aside from step 20, for `lasting` steps."""

    action_space = gymnasium.spaces.Box(-100, 100, (2,))

    def __init__(self, lasting):
        self.lasting, self.metadata = lasting, {"render_fps": 10}

    def reset(self, seed=None, options=None):
        self.path = [toy.episode(100).states[0]]
        return self.observe(), {}

    def step(self, action):
        self.path.append(action)
        return self.observe(), 1.0, False, False, {}

    def observe(self):
        knocked = 20 < len(self.path) <= 20 + self.lasting
        return {"pixels": toy.view(self.path[-1] + 40 * knocked), "agent_pos": self.path[-1]}


@pytest.mark.parametrize(("lasting", "held"), [(6, False), (1000, True)])
def test_the_wrapper_takes_the_way_back_within_one_step(bundle, lasting, held):
    resets, episode = [], toy.episode(100)
    monitor = Monitor.load(bundle, check_views=False)
    env = Retrying(Looking(lasting), monitor, lambda: resets.append(len(env.unwrapped.path)), tries=1)
    for _ in range(2):
        env.reset()
        resets.clear()
        for action in episode.actions:
            _, reward, _, truncated, info = env.step(action)
            if info["retries"]:
                break
        assert reward > 3 and resets == [len(env.unwrapped.path)] and not truncated
        assert any(np.allclose(env.unwrapped.path[-1], state) for state in episode.states[:20])
        at = int(np.abs(episode.states - env.unwrapped.path[-1]).sum(axis=1).argmin())
        for action in episode.actions[at : at + 14]:
            *_, truncated, info = env.step(action)
            if truncated:
                break
        assert truncated == held == bool(info["held"])
    assert info["verdict"].alarm == held
    env.close()
