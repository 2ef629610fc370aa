"""The test's side of `lerobot_driver`: the simulator, and a record of all that the arm was told."""

import copy
import os
import pty
import subprocess
import sys
import time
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
CAMERAS = f"{{wrist: {{type: simulated, width: {SIZE}, height: {SIZE}, fps: {FPS}}}}}"
# A step that computes does not also wait for its tick.
SECONDS = STEPS / FPS + STEPS // CHUNK * (COMPUTING_SECONDS - 1 / FPS)


class Rollout:
    """The driver calls these methods. `script` runs whenever time has passed, and may disturb anything."""

    def __init__(self, scene, seed, script, camera, terminal):
        self.terminal, self.blocked_at, self.bimanual = terminal, None, False
        self.scene, self.seed, self.script = scene, seed, script
        self.camera, self.interrupts = camera, 0
        self.time, self.cause, self.watching = 0.0, None, False
        self.held_at = self.held_pose = self.torque = self.failure = None
        self.sent, self.requested, self.successes = [], [], []
        self.driver, self.drivers, self.broken = "policy", ["policy"], None
        self.lays_table, self.resets, self.chunked = True, 0, False
        self.leader, self.stiff, self.right, self.torques = np.zeros(6), False, [np.zeros(6)], {}
        self._frames = self.steps = 0
        self.new_episode()
        self.home = self.goal

    def new_episode(self):
        """The policy is reset. The expert then starts over from wherever the arm is."""
        self.resets += 1
        if self.steps and self.lays_table:
            self.successes.append(self.scene.outcome())
            self.seed += 1
        random, self.steps = np.random.default_rng(self.seed), 0
        if self.lays_table:
            self.goal = self.scene.reset(self.seed).joints
        self.expert, self._perception = demonstrator(self.scene, STEPS / FPS, random), Perception(random)

    def policy(self):
        """The target, and the seconds spent computing it."""
        state, self.steps = self.scene.state, self.steps + 1
        self.requested.append(self.expert.act(Observation(state.joints, self._perception.see(state), None)))
        right = [self.steps / 5] * 6 if self.bimanual else []
        return self.requested[-1].tolist() + right, 0 if self.steps % CHUNK else COMPUTING_SECONDS

    def chunk(self, size):
        """The expert's next targets. It moves on as they are sent."""
        self.chunked, expert, state = True, copy.copy(self.expert), self.scene.state
        return [
            expert.act(Observation(state.joints, self._perception.see(state), None)).tolist()
            for _ in range(size)
        ]

    def read(self, port):
        if port == self.broken:
            return ConnectionError("no status packet")
        return {"leader": self.leader, "right": self.right[-1]}.get(port, self.scene.state.joints).tolist()

    def write(self, port, goal):
        if port == self.broken:
            return ConnectionError("no status packet")
        if port == "leader":
            self.leader = np.array(goal)
        elif port == "right":
            self.right.append(np.array(goal))
        else:
            if self.chunked and self.driver == "policy" and not np.array_equal(goal, self.goal):
                self.policy()
            self.goal = np.array(goal)
            self.sent.append(self.goal)

    def stiffen(self, stiff):
        self.stiff = stiff

    def press(self, key):
        """In the terminal. The simulator's time stands while it is read."""
        os.write(self.terminal, key.encode())
        time.sleep(0.4)

    def frame(self):
        return self.camera and self.scene.render(self.camera).tobytes()

    def elapse(self, time, cause, watching, driver):
        """Gives how often Ctrl-C was pressed."""
        if cause and self.held_at is None:
            self.held_at, self.held_pose, self.sent_when_held = time, self.scene.state.joints, len(self.sent)
        self.drivers += [driver] * (driver != self.driver)
        self.time, self.cause, self.watching, self.driver = time, cause, watching, driver
        while self._frames < round(time * FPS):
            self._frames += 1
            self.scene.step(self.blocked_at if self.blocked_at is not None else self.goal)
        self.script(self)
        pressed, self.interrupts = self.interrupts, 0
        return pressed

    def disconnect(self, port, disable_torque):
        self.torques[port] = not disable_torque
        if port == "stub":
            self.torque = not disable_torque
            self.successes.append(self.scene.outcome())

    def held_for(self, seconds):
        return self.held_at is not None and self.time >= self.held_at + seconds


class Bench:
    def __init__(self, link, scene, environment, bundle, folder, terminal):
        self._terminal = terminal
        self._link, self._scene, self._environment = link, scene, environment
        self.bundle, self.folder = bundle, folder

    def rollout(self, seed, *flags, script=lambda rollout: None, camera="wrist"):
        """With the guarded robot. Each reset of the policy lays the table anew."""
        robot = ["--robot.type=so101_guarded", "--robot.port=stub", f"--robot.bundle={self.bundle}"]
        return self._run(Rollout(self._scene, seed, script, camera, self._terminal), *robot, *flags)

    def strategy(self, seed, *flags, script=lambda rollout: None, bimanual=False):
        """With the guarded strategy and a plain robot."""
        rollout = Rollout(self._scene, seed, script, "wrist", self._terminal)
        rollout.lays_table, rollout.bimanual = False, bimanual
        robot = ["--robot.type=so101_follower", "--robot.port=stub"]
        if bimanual:
            ports = ["--robot.left_arm_config.port=stub", "--robot.right_arm_config.port=right"]
            robot = [
                "--robot.type=bi_so_follower",
                *ports,
                f"--policy.path={self.folder / 'policy-bimanual'}",
            ]
        return self._run(
            rollout, "--strategy.type=guarded", f"--strategy.bundle={self.bundle}", *robot, *flags
        )

    def _run(self, rollout, *flags):
        printed, policy = (
            len(self.output()),
            [f"--policy.path={self.folder / 'policy'}"] * (not rollout.bimanual),
        )
        self._link.send(
            [*policy, f"--duration={SECONDS}", "--play_sounds=false", f"--robot.cameras={CAMERAS}", *flags]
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
    (ours, theirs), (keyboard, terminal) = Pipe(), pty.openpty()
    driver = Path(__file__).with_name("lerobot_driver.py")
    variables = {"HF_HUB_OFFLINE": "1", "HF_LEROBOT_HOME": str(folder / "home"), "OMP_NUM_THREADS": "1"}
    log = (folder / "lerobot.log").open("w")
    process = subprocess.Popen(
        [environment / "bin/python", "-I", driver, str(theirs.fileno()), folder / "policy"],
        pass_fds=[theirs.fileno()],
        stdin=terminal,
        stderr=log,
        env=os.environ | variables,
    )
    theirs.close()
    try:
        yield Bench(ours, scene, environment, bundle, folder, keyboard)
    finally:
        process.kill()
        process.wait()
        log.close(), os.close(keyboard), os.close(terminal)
        print((folder / "lerobot.log").read_text()[-2000:], file=sys.stderr)
