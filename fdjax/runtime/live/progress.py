"""A bundle's progress estimator alone, one tick after another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..bundle.folder import Bundle
from ..errors import UserError
from ..plugins import Plugins
from ..score.images import prepare_image
from ..score.members import Ticks
from ..torch_models.network import Network
from ..verdict import Fault
from .inputs import Units, read_frames, read_joints

if TYPE_CHECKING:
    import torch

Estimate = Callable[[Mapping[str, Any], Any], tuple[float, bool]]
"""From the next tick's frames and joints to the progress, and whether the task is done."""


class ProgressMeter:
    def __init__(self, bundle: str | Path, device: str | torch.device, plugins: Plugins) -> None:
        opened = Bundle.open(bundle, plugins=plugins)
        if "progress" not in opened.ensemble.members:
            raise UserError(
                f"{bundle} has no progress estimator. Run `fdjax progress train`, and export again."
            )
        self.manifest, self._spec, self._estimator = (
            opened.manifest,
            opened.camera_model,
            opened.ensemble.members["progress"],
        )
        self._network = Network(opened, device)

    def episode(self, task: str) -> Estimate:
        watch, units = self._estimator.watch(task), Units(self._spec)
        robot, trunk = self._spec.robot, self._spec.architecture.trunk

        def estimate(frames: Mapping[str, Any], joints: Any) -> tuple[float, bool]:
            try:
                state = self.manifest.joints.states(
                    read_joints(joints, robot.state_names, len(robot.state_mean), "state")
                )
                units.check(state, robot.origins(state[None]))
                prepared = [
                    prepare_image(frame, trunk.image_size) if trunk and frame.dtype == np.uint8 else frame
                    for frame in read_frames(frames, self._spec)
                ]
                _, progress, done = watch(
                    Ticks(tuple(self._network.embed(prepared)[:, None]), state[None], {})
                )
            except Fault as fault:
                raise UserError(f"No progress from this observation: {fault}") from None
            assert progress is not None and done is not None
            return float(progress[0]), bool(done[0])

        return estimate
