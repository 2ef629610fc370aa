"""An arm in a Gymnasium environment, guarded by a bundle. For a physical one, write the same three methods.

It needs the bundle's runtime (`pip install BUNDLE/runtime`), and no JAX. The environment takes absolute joint
targets, and observes `pixels` by camera and `agent_pos`, as LeRobot's environments do.
"""

import numpy as np
from fdjax_runtime import Guard, Monitor


class GymArm:
    def __init__(self, env, joints):
        self.env, self.joints, self.steps = env, joints, 0
        self.observation, _ = env.reset()
        self.target = self.measure()

    def measure(self):
        return dict(zip(self.joints, map(float, self.observation["agent_pos"]), strict=True))

    def drive(self, target):
        """Send a command the usual way, and give what went out after clipping."""
        space = self.env.action_space
        clipped = np.clip([target[name] for name in self.joints], space.low, space.high)
        self.target = dict(zip(self.joints, clipped.tolist(), strict=True))
        return self.target

    def pin(self, target):
        """Send the pose of a hold, as it is."""
        self.target = target

    def step(self):
        """Gives whether the episode goes on. A physical arm moves by itself."""
        action = np.array([self.target[name] for name in self.joints], np.float32)
        self.observation, _, terminated, truncated, _ = self.env.step(action)
        self.steps += 1
        return not (terminated or truncated)


def guarded_rollout(env, policy, bundle, joints, fps):
    """Play one episode. Gives the verdict that made the arm hold, or None."""
    arm = GymArm(env, joints)
    with Monitor.load(bundle) as monitor:
        guard = Guard(monitor, arm, clock=lambda: arm.steps / fps)
        running = True
        while running:
            guard.see(arm.observation["pixels"], arm.measure())
            guard.command(dict(zip(joints, policy(arm.observation), strict=True)))
            running = arm.step()
        guard.end_episode()
    return guard.cause
