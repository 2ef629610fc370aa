"""Progress as a dense reward, for a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from .errors import UserError
from .live.progress import Estimate, ProgressMeter
from .plugins import Plugins

if TYPE_CHECKING:
    import torch

ReadObservation = Callable[[Any], tuple[Mapping[str, Any], Any]]
"""From an observation to its frames by camera, and its joints."""


class ProgressReward(gymnasium.Wrapper):
    """The reward is the estimated progress, plus 1 while the environment reports success.

    `info` gains `progress`, `progress_done` and the environment's own reward as `env_reward`.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        bundle: str | Path,
        *,
        task: str = "",
        fps: float | None = None,
        read: ReadObservation | None = None,
        success_key: str | None = "is_success",
        device: str | torch.device = "cpu",
        plugins: Plugins = (),
    ) -> None:
        """
        Args:
            env: Its joints are in the units of the training data.
            bundle: The export of a run with a progress estimator.
            task: The instruction. A `task` in the `info` of `reset` takes its place for that episode.
            fps: The environment's steps a second. Default: its `render_fps`.
            read: Default: the observation's `pixels` and `agent_pos`, as in LeRobot's environments.
            success_key: Where the `info` of `step` reports success. None if it does not.
            device: cpu, cuda or mps.
            plugins: The outside code that the bundle may import.
        """
        super().__init__(env)
        self._meter = ProgressMeter(bundle, device, plugins)
        fps, rate = fps or env.metadata.get("render_fps"), self._meter.manifest.rate
        if fps is None or not round(rate) <= fps + 0.5 < np.inf:
            raise UserError(f"The environment's fps is {fps}. Give fps, which must be at least {rate:g}.")
        self._steps_a_tick = fps / rate
        self._task, self._success_key = task, success_key
        self._read = read or partial(read_lerobot, cameras=self._meter.manifest.cameras)
        self._watch: Estimate | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._watch = self._meter.episode(str(info.get("task", self._task)))
        self._steps = self._ticks = 0
        return observation, info | self._estimate(observation)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._watch is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._success_key is not None and self._success_key not in info:
            raise UserError(
                f"The environment's info has no {self._success_key!r}; it has {list(info)}. Give success_key "
                "the name under which it reports success, or None."
            )
        self._steps += 1
        info = info | self._estimate(observation) | {"env_reward": reward}
        success = self._success_key is not None and bool(info[self._success_key])
        return observation, info["progress"] + success, terminated, truncated, info

    def _estimate(self, observation: Any) -> dict[str, Any]:
        """Made anew at the step nearest to each tick of the model's clock, and held in between."""
        if self._steps + 0.5 + 1e-6 >= self._ticks * self._steps_a_tick:
            assert self._watch is not None
            self._latest = dict(
                zip(("progress", "progress_done"), self._watch(*self._read(observation)), strict=True)
            )
            self._ticks += 1
        return self._latest


def read_lerobot(observation: Any, cameras: Sequence[str]) -> tuple[Mapping[str, Any], Any]:
    if not isinstance(observation, Mapping) or not {"pixels", "agent_pos"} <= observation.keys():
        raise UserError("The observation has no `pixels` and `agent_pos`. Give `read`, to find them.")
    pixels = observation["pixels"]
    return pixels if isinstance(pixels, Mapping) else {cameras[0]: pixels}, observation["agent_pos"]
