"""The kinds of detector, and the settings of the hidden-state probes."""

from typing import Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveInt

from fdjax.config.section import Section
from fdjax.config.training import TrainSettings

ProbeKind = Literal["mlp", "lstm"]
DetectorKind = Literal["world_model", "logpzo", "rnd", "nearest", ProbeKind]
PROBES: tuple[ProbeKind, ...] = get_args(ProbeKind)


class ProbeSettings(Section):
    width: PositiveInt = 256
    """Hidden width of the MLP or the LSTM."""
    penalty: NonNegativeFloat = 1e-3
    """Weight of the L2 penalty."""
    held_out_share: float = Field(0.15, gt=0, lt=1)
    """Share of the rollouts kept from training, to watch the loss and to scale the probe for fusion."""
    near_duplicate: NonNegativeFloat = 0.05
    """A perturbed training rollout this near to a sibling by DTW, in joint deviations, is left out."""
    train: TrainSettings = TrainSettings(steps=300, batch=32, learning_rate=3e-3, weight_decay=0.0)
