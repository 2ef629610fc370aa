"""The settings of the training loop, and of how it uses a cluster."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fdjax.config.section import Section


class TrainSettings(Section):
    steps: PositiveInt = 1200
    """Optimiser steps."""
    batch: PositiveInt = 24
    """Examples per step, over all devices."""
    accumulate: PositiveInt = 1
    """Pieces that a step's batch is run in, to save memory."""
    learning_rate: PositiveFloat = 4e-3
    """Peak of AdamW's cosine schedule."""
    final_learning_rate: NonNegativeFloat = 1e-5
    """End of the schedule."""
    warmup: NonNegativeInt = 100
    """Steps of linear warm-up; at most a tenth of all steps are used."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's weight decay."""
    clip: PositiveFloat = 1.0
    """Limit on the gradient's norm."""
    checkpoint_every: PositiveInt = 250
    """Steps between held-out losses and checkpoints."""


class ClusterSettings(Section):
    pass
