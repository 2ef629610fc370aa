"""Trajectories whose every latent and joint is the number of its tick."""

import numpy as np

from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Motion, Trajectory

# A target, a velocity and a switch, on an arm whose one joint advances by 1 a tick.
ROBOT = RobotSpec(
    (), (), (0, None, None), (False, False, True), (1.0,) * 3, (0.0,), (1.0,), (1.0,) * 3, (1.0,)
)


def counting_trajectory(length, first=0):
    ticks = first + np.arange(length, dtype=np.float32)
    targets = ticks[:-1, None] + np.arange(1, 4, dtype=np.float32) / 3
    commands = np.stack([targets, np.ones_like(targets), np.ones_like(targets)], axis=-1)
    return Trajectory(
        (ticks.reshape(-1, 1, 1, 1),), *Motion(commands, ROBOT.origins(ticks[:, None]), ticks[:, None])
    )
