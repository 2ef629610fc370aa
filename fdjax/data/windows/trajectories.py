"""An episode at the model's rate, and the windows cut from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fdjax.config.settings import ModelSettings
from fdjax.data.episodes import Episode
from fdjax.data.robot import Robot
from fdjax.errors import EpisodeError
from fdjax.runtime.score.actions import frames_at_rate, resample_commands
from fdjax.runtime.score.trace import Stream
from fdjax.runtime.score.windows import Window, cut_windows


class Motion(NamedTuple):
    commands: Float[np.ndarray, "tick-1 substep action"]
    origins: Float[np.ndarray, "tick action"]
    states: Float[np.ndarray, "tick joint"]

    def packed(self) -> Float[np.ndarray, "tick value"]:
        """As one array, for storing."""
        commands = self.commands.reshape(len(self.commands), -1)
        return np.hstack([np.pad(commands, ((0, 1), (0, 0))), self.origins, self.states], dtype=np.float32)

    @classmethod
    def unpacked(cls, packed: Float[np.ndarray, "tick value"], robot: Robot) -> "Motion":
        actions, joints = len(robot.anchors), len(robot.state_mean)
        commands = packed[:-1, : -actions - joints].reshape(len(packed) - 1, -1, actions)
        return cls(commands, packed[:, -actions - joints : -joints], packed[:, -joints:])


class Clip(NamedTuple):
    latents: tuple[Float[np.ndarray, "tick rows columns channel"], ...]
    """One array per camera."""
    motion: Motion

    @property
    def stream(self) -> Stream:
        return Stream(self.latents, *self.motion)

    def until(self, stop: int) -> "Clip":
        commands, origins, states = self.motion
        motion = Motion(commands[: stop - 1], origins[:stop], states[:stop])
        return Clip(tuple(camera[:stop] for camera in self.latents), motion)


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


def read_motion(episode: Episode, rows: Sequence[int], robot: Robot) -> Motion:
    table = episode.rows()
    edges = np.arange(episode.meta.length + 1, dtype=np.float64)
    commands = resample_commands(
        table.actions, edges, edges[rows], episode.dataset.settings.substeps, robot.absolute
    )
    return Motion(commands, robot.origins(table.states[rows]), table.states[rows])


@dataclass(frozen=True)
class Windowing:
    """Window k of a clip starts at tick k and scores tick `k + lead`; none crosses the clip's end."""

    model: ModelSettings
    robot: Robot

    @property
    def lead(self) -> int:
        return self.model.history - 1 + self.model.horizon

    def count(self, clip: Clip) -> int:
        return max(len(clip.motion.states) - self.lead, 0)

    def cut(self, clip: Clip, starts: Int[np.ndarray, "*batch"]) -> Window:
        return cut_windows(clip.stream, starts, self.model.history, self.model.horizon, self.robot)
