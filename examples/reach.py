"""An environment and a policy of your own, for contrast sets. Neither needs MuJoCo.

fdjax sim contrast --policy examples/reach.py:Homing --environment examples/reach.py:Reach --out reach-sets
"""

import numpy as np

from fdjax.sim import Decision, Label, Observation, Outcome


class Reach:
    fps, robot_type = 10, "point"
    joint_names, action_names = ["x", "y", "z"], ["dx", "dy"]

    def reset(self, seed, *, visual, language):
        self.place = np.append(np.random.default_rng(seed).uniform(-1, 1, 2), 0)
        self.picture = np.full((64, 64, 3), 60 if visual else 200, np.uint8)
        self.words = "Return to the start." if language else "Go home."
        self.frames = 0
        return Observation(self.place, {"top": self.picture}, self.words)

    def step(self, action):
        self.place[:2] += action
        self.frames += 1
        return Observation(self.place, {"top": self.picture}, self.words) if self.frames < 12 else None

    def outcome(self):
        return Outcome(Label(success=np.linalg.norm(self.place) < 0.2))


class Homing:
    fps = 10

    def reset(self, seed):
        self.rng = np.random.default_rng(seed)

    def act(self, observation):
        hidden = observation.joints * observation.images["top"].mean() / 800
        return Decision(self.rng.normal(-hidden[:2], 0.02), {"hidden": hidden})
