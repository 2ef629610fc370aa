"""An arm from outside, under the bundle's own runtime."""

from types import SimpleNamespace

import numpy as np
import pytest
import toy
from outside import EXAMPLES, on_the_robot

import fdjax
from fdjax.runtime import Guard, Monitor, MonitorError

PLAY = """
import gymnasium
sys.path.insert(0, arguments[0])
from gym_arm import guarded_rollout

class Replay(gymnasium.Env):
    action_space, sent = gymnasium.spaces.Box(-100, 100, (2,)), []

    def reset(self):
        return self.observe(), {}

    def step(self, action):
        self.sent.append(action.tolist())
        return self.observe(), 0, False, len(self.sent) == len(frames) - 1, {}

    def observe(self):
        return {"pixels": {"wrist": frames[len(self.sent)]}, "agent_pos": states[len(self.sent)]}

cause = guarded_rollout(Replay(), lambda _: actions[len(Replay.sent)], bundle, ["pan.pos", "tilt.pos"], 10)
print(json.dumps([cause.time, cause.fault, Replay.sent]))
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, calibrated):
    return fdjax.export_bundle(calibrated, tmp_path_factory.mktemp("bundles") / "bundle").folder


def test_it_follows_the_policy_until_the_alarm_and_then_holds_the_measured_pose(bundle):
    episode = toy.episode(124, knocked=20)
    time, fault, sent = on_the_robot(PLAY, bundle, episode, EXAMPLES)
    held = round(time * 10)
    assert fault is None and 20 <= held <= 23
    np.testing.assert_allclose(sent[:held], episode.actions[:held])
    np.testing.assert_allclose(sent[held:], [episode.states[held]] * (len(sent) - held))


def test_a_guard_that_could_not_stop_the_arm_is_refused(bundle):
    arm, monitor = SimpleNamespace(measure=dict, drive=dict, pin=dict), Monitor.load(bundle)
    for message, attempt in {
        "is no Arm": lambda: Guard(monitor, SimpleNamespace(measure=dict, drive=dict)),
        "Choose hold": lambda: Guard(monitor, arm, on_alarm="stop"),
        "nothing to call": lambda: Guard(monitor, arm, on_alarm="callback"),
        "log-only": lambda: Guard(Monitor.load(bundle, log_only=True), arm),
    }.items():
        with pytest.raises(MonitorError, match=message):
            attempt()
