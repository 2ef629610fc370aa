"""A channel that alarms when a joint leaves the range that the demonstrations used.

    fdjax train DEMOS --out RUN --plugin examples/joint_range_channel.py \\
        --score.channels default,joint_range_channel:JointRange

It imports only NumPy, so the same file runs on the robot.
"""

import numpy as np


class JointRange:
    name = "joint range"
    history = 3  # A value depends on this tick and the two before it.
    least_unit = 0.1  # Held-out demonstrations may never leave the range, which would make any excess huge.

    @classmethod
    def fit(cls, demonstrations):
        states = np.concatenate([trajectory.states for trajectory in demonstrations.trajectories])
        return {"low": states.min(axis=0), "high": states.max(axis=0)}

    def __init__(self, tensors):
        self.low, self.high = tensors["low"], tensors["high"]

    def read(self, trace):
        """The worst joint's excess, if it has lasted for three ticks."""
        worst = self.excess(trace).max(axis=1)
        padded = np.pad(worst, (self.history - 1, 0))
        return np.lib.stride_tricks.sliding_window_view(padded, self.history).min(axis=1)

    def explain(self, trace):
        joint = self.excess(trace)[-1].argmax()
        return f"Joint {trace.robot.joint_name(joint)} is outside the range of the demonstrations."

    def excess(self, trace):
        """For each tick and joint, in that joint's standard deviations."""
        states = trace.trajectory.states
        beyond = np.maximum(self.low - states, states - self.high)
        return np.maximum(beyond, 0) / np.array(trace.robot.state_scale)
