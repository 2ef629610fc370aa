"""The settings of the progress estimator."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fdjax.config.training import TrainSettings

Supervision = Literal["successes", "rewind", "failures", "failures_rewind"]
StageSource = Literal["auto", "columns", "subtasks", "gripper"]


class ProgressSettings(TrainSettings):
    supervision: Supervision = "failures_rewind"
    """successes, rewind (successes, partly played backward), failures (successes too), or failures_rewind."""
    width: PositiveInt = 64
    """Features per frame."""
    joints: bool = True
    """Whether the estimator sees the joints beside the latents."""
    noise: NonNegativeFloat = 0.3
    """Deviation of the offsets that a training example's latents and joints get."""
    hidden_share: float = Field(0.2, ge=0, lt=1)
    """Share of a training example's patches that are blanked."""
    steps: PositiveInt = 600
    """Optimiser steps."""
    batch: PositiveInt = 16
    """Examples per step, over all devices."""
    learning_rate: PositiveFloat = 3e-3
    """Peak of AdamW's cosine schedule."""
    checkpoint_every: PositiveInt = 100
    """Steps between checkpoints. The one with the lowest loss on the development split is kept."""

    @property
    def failure_aware(self) -> bool:
        return self.supervision in ("failures", "failures_rewind")

    @property
    def rewinds(self) -> bool:
        return self.supervision in ("rewind", "failures_rewind")
