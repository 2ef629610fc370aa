"""The kinds of detector, and the settings of the hidden-state probes."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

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
