"""Run in LeRobot's environment: `lerobot-rollout`, with a bus, a camera and a policy that ask the test.

Time is the simulator's, so a slow machine changes nothing.
"""

import contextlib
import signal
import sys
import threading
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import SimpleNamespace

import numpy as np
import torch
from lerobot.cameras import CameraConfig
from lerobot.common import control_utils
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import PreTrainedPolicy
from lerobot.processor.factory import make_default_pre_post_processors
from lerobot.robots.so_follower import so_follower
from lerobot.rollout import context
from lerobot.rollout.strategies import core, episodic
from lerobot.scripts import lerobot_rollout
from lerobot.teleoperators.so_leader import so_leader
from lerobot.utils import cycle_timer

link = Connection(int(sys.argv[1]))
now = 0.0
made, asking = {}, threading.Lock()


def ask(*request):
    with asking:
        link.send(request)
        answer = link.recv()
    if isinstance(answer, Exception):
        raise answer
    return answer


def sleep(seconds):
    global now
    now += max(seconds, 0)
    guard = next(part.guard for part in made.values() if hasattr(part, "guard"))
    guard.monitor.wait()
    for _ in range(ask("elapse", now, guard.cause and guard.cause.reason, guard.watching, guard.driver)):
        signal.raise_signal(signal.SIGINT)


class Bus:
    is_calibrated = True
    is_connected = False

    def __init__(self, port, motors, calibration):
        self.port, self.motors = port, motors

    def connect(self):
        self.is_connected = True

    def disconnect(self, disable_torque=True):
        self.is_connected = False
        ask("disconnect", self.port, disable_torque)

    def sync_read(self, name, num_retry=0):
        assert name == "Present_Position"
        return dict(zip(self.motors, ask("read", self.port), strict=True))

    def sync_write(self, name, values):
        assert name == "Goal_Position"
        ask("write", self.port, [float(values[motor]) for motor in self.motors])

    def enable_torque(self):
        ask("stiffen", True)

    def disable_torque(self):
        ask("stiffen", False)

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
    chunk_size: int = 45
    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def validate_features(self):
        pass

    get_optimizer_preset = get_scheduler_preset = validate_features


class ScriptedPolicy(PreTrainedPolicy):
    config_class, name = ScriptedConfig, "scripted"
    get_optim_params = forward = None

    def __init__(self, config):
        super().__init__(config)
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def reset(self):
        ask("new_episode")

    def supports_rtc(self):
        return True

    def predict_action_chunk(self, batch, inference_delay=0, prev_chunk_left_over=None):
        return torch.tensor([ask("chunk", self.config.chunk_size)])

    def select_action(self, batch):
        action, seconds = ask("policy")
        if seconds:
            sleep(seconds)
        return torch.tensor([action])


def save_policy(folder, joints):
    config = ScriptedConfig(
        input_features={"observation.state": PolicyFeature(FeatureType.STATE, (joints,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (joints,))},
        device="cpu",
    )
    config.normalization_mapping = {}
    for part in (ScriptedPolicy(config), *make_default_pre_post_processors(config)):
        part.save_pretrained(folder)


def keeping(make):
    def kept(config):
        made[make] = make(config)
        return made[make]

    return kept


save_policy(sys.argv[2], 6)
save_policy(f"{sys.argv[2]}-bimanual", 12)
so_follower.SerialMotorsBus = so_leader.SerialMotorsBus = Bus
context.make_robot_from_config = keeping(context.make_robot_from_config)
lerobot_rollout.create_strategy = keeping(lerobot_rollout.create_strategy)
control_utils.time = SimpleNamespace(sleep=sleep)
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
