"""The reward model: a bundle's progress estimator."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from lerobot.rewards.prediction import ProgressOutput
from lerobot.rewards.pretrained import PreTrainedRewardModel
from lerobot.utils.constants import OBS_IMAGES, OBS_STATE

from ..live.progress import ProgressMeter
from .configuration_fdjax import FdjaxConfig


class FdjaxRewardModel(PreTrainedRewardModel):
    """It has no weights of its own, and cannot be trained here."""

    config_class, name = FdjaxConfig, "fdjax"

    def predict_progress(self, batch: Mapping[str, Any]) -> ProgressOutput:
        """The states and the images have a time axis after the batch's, at the bundle's rate."""
        states, progress = batch[OBS_STATE], []
        for place, own in enumerate(states):
            estimate = self._meter.episode(batch["task"][place] if "task" in batch else "")
            views = {name: values[place] for name, values in batch.items() if name.startswith(OBS_IMAGES)}
            frames = (
                {name: picture_of(view[tick]) for name, view in views.items()} for tick in range(len(own))
            )
            progress.append([estimate(*pair)[0] for pair in zip(frames, own, strict=True)])
        return ProgressOutput(torch.tensor(progress, device=states.device))

    @cached_property
    def _meter(self) -> ProgressMeter:
        return ProgressMeter(self.config.bundle, self.config.device, self.config.plugins)


def picture_of(image: torch.Tensor) -> torch.Tensor:
    """LeRobot's datasets give the colours first, and from 0 to 1."""
    return (
        ((image * 255).round().byte() if image.is_floating_point() else image).permute(1, 2, 0).contiguous()
    )
