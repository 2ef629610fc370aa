"""A guard with its retries, around a Gymnasium environment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ..errors import UserError
from ..live.guard import Guard
from ..live.inputs import as_array
from ..live.monitor import Monitor
from ..reward import ReadObservation, read_lerobot
from .way_back import Pose


class Retrying(gymnasium.Wrapper):
    """A step that ends in an alarm goes on through the whole way back. A hold truncates the episode.

    `info` gains `verdict`, `retries`, and `held`, which is the reason for a hold.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        bundle: str | Path | Monitor,
        reset_policy: Callable[[], object],
        *,
        joints: Sequence[str] = (),
        fps: float | None = None,
        read: ReadObservation | None = None,
        **options: Any,
    ) -> None:
        """
        Args:
            env: Its actions are absolute targets for the joints that it observes, as in the training data.
            bundle: The folder that `fdjax export` wrote, or a monitor loaded from it.
            reset_policy: Clears the policy's queue and state. It is called after each way back.
            joints: Their names, in the order of the actions. Default: those of training.
            fps: The environment's steps a second. Default: its `render_fps`.
            read: Default: the observation's `pixels` and `agent_pos`, as in LeRobot's environments.
            options: As for `Guard`, such as `tries`.
        """
        super().__init__(env)
        monitor = bundle if isinstance(bundle, Monitor) else Monitor.load(bundle)
        names, rate = (
            tuple(joints or monitor.manifest.robot.action_names),
            fps or env.metadata.get("render_fps"),
        )
        if rate is None or not rate > 0:
            raise UserError(f"The environment's fps is {rate}. Give fps.")
        if not monitor.manifest.robot.absolute.all() or env.action_space.shape != (len(names),):
            raise UserError(
                "A retry needs actions that are the joints' absolute targets, and each joint's name."
            )
        self._arm, self._steps = _EnvironmentArm(names), 0
        self._read = read or partial(read_lerobot, cameras=monitor.manifest.cameras)
        own: dict[str, Any] = {
            "reset_policy": reset_policy,
            "clock": lambda: self._steps / rate,
            "auto_start": False,
        }
        self.guard = Guard(monitor, self._arm, **dict[str, Any](on_alarm="retry") | options | own)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.guard.start_over()
        self._see(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        guard, total = self.guard, 0.0
        if not guard.watching:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        guard.command(self._arm.pose(action))
        while True:
            target = np.array([self._arm.target[name] for name in self._arm.names], self.action_space.dtype)
            observation, reward, terminated, truncated, info = self.env.step(target)
            self._steps, total = self._steps + 1, total + float(reward)
            if not (terminated or truncated):
                self._see(observation)
            if terminated or truncated or guard.driver != "retry":
                break
            guard.wait()
        info = info | {
            "verdict": guard.verdict,
            "retries": guard.retries,
            "held": guard.cause and guard.cause.reason,
        }
        truncated = truncated or guard.cause is not None
        if terminated or truncated:
            guard.end_episode()
        return observation, total, terminated, truncated, info

    def close(self) -> None:
        self.guard.monitor.close()
        super().close()

    def _see(self, observation: Any) -> None:
        frames, joints = self._read(observation)
        self._arm.measured = self._arm.pose(joints)
        self.guard.see(frames, self._arm.measured)


class _EnvironmentArm:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.measured: Pose = {}
        self.target: Pose = {}

    def pose(self, values: Any) -> Pose:
        if (numbers := as_array(values)).shape != (len(self.names),):
            raise UserError(
                f"Expected a number for each of {', '.join(self.names)}, not the shape {numbers.shape}."
            )
        return dict(zip(self.names, numbers.tolist(), strict=True))

    def measure(self) -> Pose:
        return self.measured

    def drive(self, target: Pose) -> None:
        self.target = target

    pin = drive
