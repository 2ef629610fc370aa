"""The settings of the training loop, and of how it uses a cluster."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fdjax.config.section import Section


class TrainSettings(Section):
    steps: PositiveInt = 600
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


class StageSettings(TrainSettings):
    """Of the VAE and of the detector."""

    passes: NonNegativeInt = 0
    """The most passes over the examples. A small dataset then takes fewer steps. 0: no limit."""
    keep_best: bool = False
    """Whether to end on the checkpoint with the lowest held-out loss, and not on the last."""

    def sized(self, examples: int) -> Self:
        steps = min(self.steps, math.ceil(self.passes * examples / self.batch)) if self.passes else self.steps
        return self.model_copy(update={"steps": steps})


class DetectorStageSettings(StageSettings):
    resident_gb: PositiveFloat = 0.25
    """The latents that all devices together hold. More than that take turns."""


class ClusterSettings(Section):
    """None of these changes what is learnt beyond rounding, so a run may resume with others."""

    shard_parameters: bool = False
    """Whether each device keeps only its part of the weights and of AdamW's moments."""
    rematerialise: bool = False
    """Whether a block's activations are computed again for the gradient, to save memory."""
    deterministic: bool = False
    """Whether a GPU keeps to operations that give the same bits every time. CPUs and TPUs always do."""
    steps_per_dispatch: NonNegativeInt = 0
    """Training steps that the devices run without the host. 0: 8 on an accelerator, 1 on a CPU."""
    wandb_project: str = ""
    """A Weights & Biases project that gets the training curves too. It needs the wandb extra."""


@dataclass(frozen=True)
class Launch:
    """Where a process stands among several. Slurm and TPU pods need none of this."""

    coordinator: str | None = None
    """HOST:PORT of host 0, where the others meet it. Or set FDJAX_COORDINATOR."""
    hosts: int | None = None
    """The number of processes; 1 runs alone even on a cluster. Or set FDJAX_HOSTS."""
    host_index: int | None = None
    """This process's number, from 0. Or set FDJAX_HOST_INDEX."""
