"""An episode at the model's rate, and the windows cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Int

from fdjax.config.settings import ModelSettings
from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError
from fdjax.runtime.score.actions import frames_at_rate, resample_commands
from fdjax.runtime.score.joint_map import JointMap
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.runtime.score.windows import Window, cut_at, with_latents


def tick_rows(episode: Episode, model: ModelSettings) -> list[int]:
    """The rows that the model sees."""
    episode.check()
    rate = episode.dataset.settings.rate
    rows = _rows_at_rate(episode.meta.length, episode.dataset.info.fps, rate)
    needed = model.history + model.horizon
    if len(rows) < needed:
        raise EpisodeError(
            f"it is too short: {len(rows)} frames at {rate:g} Hz, where one window takes {needed}"
        )
    return rows


@lru_cache(maxsize=4096)
def _rows_at_rate(length: int, fps: float, rate: float) -> list[int]:
    """One list for all the episodes of a length, which in a large collection are many."""
    return frames_at_rate(length, fps, rate).tolist()


def read_motion(episode: Episode, rows: Sequence[int], joints: JointMap) -> Motion:
    table, robot = episode.rows(), joints.typical
    edges, states = np.arange(episode.meta.length + 1, dtype=np.float64), joints.states(table.states[rows])
    commands = resample_commands(
        joints.actions(table.actions), edges, edges[rows], episode.dataset.settings.substeps, robot.absolute
    )
    return Motion(commands, robot.origins(states), states)


@dataclass(frozen=True)
class Windowing:
    """Window k of a trajectory starts at tick k and scores tick `k + lead`; none crosses its end."""

    model: ModelSettings
    robot: RobotSpec

    @property
    def lead(self) -> int:
        return self.model.history - 1 + self.model.horizon

    def count(self, trajectory: Trajectory) -> int:
        return max(len(trajectory.states) - self.lead, 0)

    def cut(self, trajectory: Trajectory, starts: Int[np.ndarray, "*batch"]) -> Window:
        cut = cut_at(trajectory, starts, self.model.history, self.model.horizon, self.robot)
        return with_latents(cut, trajectory)
