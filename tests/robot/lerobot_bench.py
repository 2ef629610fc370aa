"""The test's side of `lerobot_driver`: the simulator, and a record of all that the arm was told."""

import os
import subprocess
import sys
from contextlib import contextmanager
from multiprocessing import Pipe
from pathlib import Path

import numpy as np

from fdjax.sim.controller import Observation
from fdjax.sim.perception import Perception
from fdjax.sim.suites import demonstrator

FPS, SIZE = 30, 224
CHUNK, COMPUTING_SECONDS = 39, 0.4
STEPS = 215
# A step that computes does not also wait for its tick.
SECONDS = STEPS / FPS + STEPS // CHUNK * (COMPUTING_SECONDS - 1 / FPS)


class Rollout:
    """The driver calls these methods. `script` runs whenever time has passed, and may disturb anything."""

    def __init__(self, scene, seed, script, camera):
        self.scene, self.seed, self.script = scene, seed, script
        self.camera, self.interrupts = camera, 0
        self.time, self.cause, self.watching = 0.0, None, False
        self.held_at = self.held_pose = self.torque = self.failure = None
        self.sent, self.requested, self.successes = [], [], []
        self._frames = self.steps = 0
        self.new_episode()
        self.home = self.goal

    def new_episode(self):
        if self.steps:
            self.successes.append(self.scene.outcome())
            self.seed += 1
        random = np.random.default_rng(self.seed)
        self.goal, self.steps = self.scene.reset(self.seed).joints, 0
        self.expert, self._perception = demonstrator(self.scene, STEPS / FPS, random), Perception(random)

    def policy(self):
        """The target, and the seconds spent computing it."""
        state, self.steps = self.scene.state, self.steps + 1
        self.requested.append(self.expert.act(Observation(state.joints, self._perception.see(state), None)))
        return self.requested[-1].tolist(), 0 if self.steps % CHUNK else COMPUTING_SECONDS

    def read(self):
        return self.scene.state.joints.tolist()

    def write(self, goal):
        self.goal = np.array(goal)
        self.sent.append(self.goal)

    def frame(self):
        return self.camera and self.scene.render(self.camera).tobytes()

    def elapse(self, time, cause, watching):
        """Gives how often Ctrl-C was pressed."""
        if cause and self.held_at is None:
            self.held_at, self.held_pose, self.sent_when_held = time, self.scene.state.joints, len(self.sent)
        self.time, self.cause, self.watching = time, cause, watching
        while self._frames < round(time * FPS):
            self._frames += 1
            self.scene.step(self.goal)
        self.script(self)
        pressed, self.interrupts = self.interrupts, 0
        return pressed

    def disconnect(self, disable_torque):
        self.torque = not disable_torque
        self.successes.append(self.scene.outcome())

    def held_for(self, seconds):
        return self.held_at is not None and self.time >= self.held_at + seconds


class Bench:
    def __init__(self, link, scene, environment, bundle, folder):
        self._link, self._scene, self._environment = link, scene, environment
        self.bundle, self.folder = bundle, folder

    def rollout(self, seed, *flags, script=lambda rollout: None, camera="wrist"):
        rollout = Rollout(self._scene, seed, script, camera)
        cameras = f"{{wrist: {{type: simulated, width: {SIZE}, height: {SIZE}, fps: {FPS}}}}}"
        printed = len(self.output())
        self._link.send(
            [
                f"--policy.path={self.folder / 'policy'}",
                f"--duration={SECONDS}",
                "--play_sounds=false",
                "--robot.type=so101_guarded",
                "--robot.port=stub",
                f"--robot.cameras={cameras}",
                f"--robot.bundle={self.bundle}",
                *flags,
            ]
        )
        while True:
            assert self._link.poll(600), "lerobot-rollout hangs"
            name, *arguments = self._link.recv()
            if name == "finished":
                (rollout.failure,) = arguments
                print(self.output()[printed:], file=sys.stderr)
                return rollout
            self._link.send(getattr(rollout, name)(*arguments))

    def output(self):
        return (self.folder / "lerobot.log").read_text()

    def command(self, name, *arguments):
        line = [self._environment / "bin/fdjax-robot", name, self.bundle, *map(str, arguments)]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def running(scene, environment, bundle, folder):
    ours, theirs = Pipe()
    driver = Path(__file__).with_name("lerobot_driver.py")
    variables = {"HF_HUB_OFFLINE": "1", "HF_LEROBOT_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}
    log = (folder / "lerobot.log").open("w")
    process = subprocess.Popen(
        [environment / "bin/python", "-I", driver, str(theirs.fileno()), folder / "policy"],
        pass_fds=[theirs.fileno()],
        stdin=subprocess.DEVNULL,
        stderr=log,
        env=os.environ | variables,
    )
    theirs.close()
    try:
        yield Bench(ours, scene, environment, bundle, folder)
    finally:
        process.kill()
        process.wait()
        log.close()
        print((folder / "lerobot.log").read_text()[-2000:], file=sys.stderr)
