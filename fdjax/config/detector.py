"""The kinds of detector, and the settings of the pose model and of the hidden-state probes."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fdjax.config.section import Section, part_name
from fdjax.config.training import TrainSettings

ProbeKind = Literal["mlp", "lstm"]
PROBES: tuple[ProbeKind, ...] = get_args(ProbeKind)
DetectorName = Annotated[str, part_name("world_model", "logpzo", "rnd", "nearest", *PROBES)]


class DetectorOptions(Section):
    """An outside detector's own settings. Its class checks them, once it may be imported."""

    model_config = ConfigDict(extra="allow")


class ProbeSettings(TrainSettings):
    steps: PositiveInt = 300
    """Optimiser steps."""
    batch: PositiveInt = 32
    """Whole episodes per step, over all devices."""
    learning_rate: PositiveFloat = 3e-3
    """Peak of AdamW's cosine schedule."""
    checkpoint_every: PositiveInt = 25
    """Steps between checkpoints. The one with the lowest held-out loss is kept."""
    width: PositiveInt = 256
    """Hidden width of the MLP or the LSTM."""
    penalty: NonNegativeFloat = 1e-3
    """Weight of the L2 penalty."""
    held_out_share: float = Field(0.15, gt=0, lt=1)
    """Share of the rollouts kept from training, to watch the loss and to scale the probe for fusion."""
    contrast: bool = True
    """Whether to train on the perturbed rollouts of a contrast set too."""
    near_duplicate: NonNegativeFloat = 0.05
    """A perturbed training rollout this near to a sibling by DTW, in joint deviations, is left out."""


class PoseSettings(TrainSettings):
    steps: PositiveInt = 700
    """Optimiser steps, but never more than train.steps."""
    batch: PositiveInt = 64
    """Ticks per step, over all devices. It is rounded up to share evenly among them."""
    learning_rate: PositiveFloat = 3e-3
    """Peak of AdamW's cosine schedule."""
    warmup: NonNegativeInt = 30
    """Steps of linear warm-up; at most a tenth of all steps are used."""
    checkpoint_every: PositiveInt = 1000
    """Steps between held-out losses and checkpoints."""
    width: PositiveInt = 128
    """Hidden width of each fold's regressor, and of the flow."""
    dropout: float = Field(0.4, ge=0, lt=1)
    """Share of the latents that is dropped in training."""
