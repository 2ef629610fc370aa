"""A guard over an arm of two joints. The second is a gripper."""

import numpy as np
import toy

from fdjax.runtime import Guard, Monitor


class Rig:
    """The arm trails its target by 2, and clips a command to within 5 of where it is."""

    def __init__(self, bundle, **options):
        self.time, self.pose, self.sent, self.fed = 0.0, {"pan": 30.0, "gripper": 30.0}, [], []
        self.monitor = Monitor.load(bundle, log_only=options.get("on_alarm") == "log", check_views=False)
        act, observe = self.monitor.act, self.monitor.observe
        self.monitor.act = lambda target: self.fed.append(target) or act(list(target.values()))
        self.monitor.observe = lambda frames, pose, time: observe(frames, list(pose.values()), time)
        self.guard = Guard(self.monitor, self, **options, resume_speed=30, clock=lambda: self.time)

    def measure(self):
        return dict(self.pose)

    def drive(self, target):
        self.pin(
            {
                name: float(np.clip(at, self.pose[name] - 5, self.pose[name] + 5))
                for name, at in target.items()
            }
        )
        return self.sent[-1]

    def pin(self, target):
        self.sent.append(target)

    def step(self, pan=40.0, gripper=20.0, camera="wrist"):
        self.time += 1 / 30
        self.guard.see({camera: toy.view(np.array(list(self.pose.values())))}, self.pose)
        sent = self.guard.command({"pan": pan, "gripper": gripper})
        if self.guard.cause is None:
            self.pose = {name: at - 2 for name, at in sent.items()}
        return sent


def dead(*_):
    raise ConnectionError
