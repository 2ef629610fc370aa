"""Progress as a dense reward, for a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from .bundle.folder import Bundle
from .errors import UserError
from .live.inputs import Units, read_frames, read_joints
from .plugins import Plugins
from .score.images import prepare_image
from .score.members import Ticks, Watch
from .torch_models.network import Network
from .verdict import Fault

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
        opened = Bundle.open(bundle, plugins=plugins)
        if "progress" not in opened.ensemble.members:
            raise UserError(
                f"{bundle} has no progress estimator. Run `fdjax progress train`, and export again."
            )
        self._spec, self._estimator = opened.camera_model, opened.ensemble.members["progress"]
        fps, rate = fps or env.metadata.get("render_fps"), opened.manifest.rate
        if fps is None or not round(rate) <= fps + 0.5 < np.inf:
            raise UserError(f"The environment's fps is {fps}. Give fps, which must be at least {rate:g}.")
        self._steps_a_tick, self._network = fps / rate, Network(opened, device)
        self._task, self._success_key = task, success_key
        self._read = read or partial(read_lerobot, cameras=self._spec.cameras)
        self._watch: Watch | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._watch, self._units = (
            self._estimator.watch(str(info.get("task", self._task))),
            Units(self._spec),
        )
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
            try:
                self._latest = self._tick(*self._read(observation))
            except Fault as fault:
                raise UserError(f"No progress from this observation: {fault}") from None
            self._ticks += 1
        return self._latest

    def _tick(self, frames: Mapping[str, Any], joints: Any) -> dict[str, Any]:
        robot, trunk = self._spec.robot, self._spec.architecture.trunk
        state = read_joints(joints, robot.state_names, len(robot.state_mean), "state")
        self._units.check(state, robot.origins(state[None]))
        prepared = [
            prepare_image(frame, trunk.image_size) if trunk and frame.dtype == np.uint8 else frame
            for frame in read_frames(frames, self._spec)
        ]
        assert self._watch is not None
        _, progress, done = self._watch(Ticks(tuple(self._network.embed(prepared)[:, None]), state[None], {}))
        assert progress is not None and done is not None
        return {"progress": float(progress[0]), "progress_done": bool(done[0])}


def read_lerobot(observation: Any, cameras: Sequence[str]) -> tuple[Mapping[str, Any], Any]:
    if not isinstance(observation, Mapping) or not {"pixels", "agent_pos"} <= observation.keys():
        raise UserError("The observation has no `pixels` and `agent_pos`. Give `read`, to find them.")
    pixels = observation["pixels"]
    return pixels if isinstance(pixels, Mapping) else {cameras[0]: pixels}, observation["agent_pos"]
