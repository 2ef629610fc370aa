"""The strategy's dataset: each step in which the arm was driven, with the command that it was sent."""

import numpy as np
from lerobot.rollout import RolloutContext
from lerobot.rollout.strategies.core import safe_push_to_hub
from lerobot.utils.constants import ACTION, OBS_STR
from lerobot.utils.feature_utils import build_dataset_frame

from ..live.guard import Driver
from ..recovery.way_back import Pose
from .arm import Observation

COLUMNS = {"person": "intervention", "retry": "fdjax_retry"}
"""Each is true in the rows that this driver made."""


class Recording:
    """Does nothing without `--dataset` flags."""

    def __init__(self, ctx: RolloutContext) -> None:
        self._ctx, self._dataset, self._steps = ctx, ctx.data.dataset, 0

    def add(self, observation: Observation, sent: Pose, driver: Driver) -> None:
        ctx = self._ctx
        if self._dataset is None or driver == "hold":
            return
        # With interpolation, the loop runs at a multiple of the dataset's rate.
        if self._steps % ctx.runtime.cfg.interpolation_multiplier == 0:
            features, seen = (
                ctx.data.dataset_features,
                ctx.processors.robot_observation_processor(observation),
            )
            frame = build_dataset_frame(features, seen, prefix=OBS_STR) | build_dataset_frame(
                features, sent, prefix=ACTION
            )
            flags = {column: np.array([driver == name]) for name, column in COLUMNS.items()}
            self._dataset.add_frame(frame | flags | {"task": ctx.runtime.cfg.task})
        self._steps += 1

    def save(self) -> None:
        steps, self._steps = self._steps, 0
        if steps:
            self._dataset.save_episode()

    def close(self) -> None:
        if self._dataset is not None:
            self._dataset.finalize()
            if (wanted := self._ctx.runtime.cfg.dataset).push_to_hub:
                safe_push_to_hub(self._dataset, tags=wanted.tags, private=wanted.private)
