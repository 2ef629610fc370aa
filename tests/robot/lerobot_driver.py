"""Run in LeRobot's environment: `lerobot-rollout`, with a bus, a camera and a policy that ask the test.

Time is the simulator's, so a slow machine changes nothing.
"""

import contextlib
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np
import torch
from lerobot.cameras import CameraConfig
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import PreTrainedPolicy
from lerobot.processor.factory import make_default_pre_post_processors
from lerobot.robots.so_follower import so_follower
from lerobot.rollout import context
from lerobot.rollout.strategies import core, episodic
from lerobot.scripts import lerobot_rollout
from lerobot.utils import cycle_timer

link = Connection(int(sys.argv[1]))
now = 0.0
robots = []


def ask(*request):
    link.send(request)
    return link.recv()


def sleep(seconds):
    global now
    now += max(seconds, 0)
    guard = robots[-1].guard
    guard.monitor.wait()
    for _ in range(ask("elapse", now, guard.cause and guard.cause.reason, guard.watching)):
        signal.raise_signal(signal.SIGINT)


class Bus:
    is_calibrated = True
    is_connected = False

    def __init__(self, port, motors, calibration):
        self.motors = motors

    def connect(self):
        self.is_connected = True

    def disconnect(self, disable_torque):
        self.is_connected = False
        ask("disconnect", disable_torque)

    def sync_read(self, name, num_retry=0):
        assert name == "Present_Position"
        return dict(zip(self.motors, ask("read"), strict=True))

    def sync_write(self, name, values):
        assert name == "Goal_Position"
        ask("write", [float(values[motor]) for motor in self.motors])

    def torque_disabled(self):
        return contextlib.nullcontext()

    def configure_motors(self, *_):
        pass

    write = set_operating_mode = configure_motors


@CameraConfig.register_subclass("simulated")
@dataclass
class SimulatedCameraConfig(CameraConfig):
    pass


class SimulatedCamera:
    is_connected = False

    def __init__(self, config):
        self.height, self.width = config.height, config.width
        self.buffer = np.zeros((self.height, self.width, 3), np.uint8)

    def connect(self):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def read_latest(self):
        pixels = ask("frame")
        if pixels is None:
            raise TimeoutError("latest frame is too old")
        self.buffer.flat = np.frombuffer(pixels, np.uint8)
        return self.buffer


@PreTrainedConfig.register_subclass("scripted")
@dataclass
class ScriptedConfig(PreTrainedConfig):
    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def validate_features(self):
        pass

    get_optimizer_preset = get_scheduler_preset = validate_features


class ScriptedPolicy(PreTrainedPolicy):
    config_class, name = ScriptedConfig, "scripted"
    get_optim_params = forward = predict_action_chunk = None

    def __init__(self, config):
        super().__init__(config)
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def reset(self):
        ask("new_episode")

    def select_action(self, batch):
        action, seconds = ask("policy")
        if seconds:
            sleep(seconds)
        return torch.tensor([action])


def save_policy(folder):
    config = ScriptedConfig(
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (6,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
        device="cpu",
    )
    config.normalization_mapping = {}
    for part in (ScriptedPolicy(config), *make_default_pre_post_processors(config)):
        part.save_pretrained(folder)


def make_robot(config, make=context.make_robot_from_config):
    robots[:] = [make(config)]
    return robots[0]


save_policy(sys.argv[2])
so_follower.SerialMotorsBus = Bus
context.make_robot_from_config = make_robot
context.get_policy_class = lambda name: ScriptedPolicy
cycle_timer.precise_sleep = core.precise_sleep = episodic.precise_sleep = sleep
time.perf_counter = lambda: now
while arguments := link.recv():
    sys.argv, now, failure = ["lerobot-rollout", *arguments], 0.0, None
    try:
        lerobot_rollout.main()
    except (Exception, SystemExit) as error:
        failure = repr(error)
        if not isinstance(error, SystemExit):
            sys.excepthook(*sys.exc_info())
    link.send(("finished", failure))
