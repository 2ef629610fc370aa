"""The settings that say how a trained run scores."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fdjax.config.section import Names, Section

Precision = Literal["float32", "bfloat16"]
Solver = Literal["euler", "midpoint", "heun", "kutta38", "halfway"]


class ScoreSettings(Section):
    solver: Solver = "kutta38"
    """euler, midpoint, heun or kutta38: 1, 2, 2 and 4 network calls a step. halfway: 1 in all."""
    steps: PositiveInt = 1
    """Solver steps."""
    readout: Literal["pooled", "channels", "published", "forward"] = "pooled"
    """pooled: all channels. channels: the largest. published: sum of squares. forward: forward error."""
    channels: Names = Field(("default",), min_length=1)
    """Built-in ones by name, default for the usual ones, or your own as package.module:Name."""

    @property
    def calls(self) -> int:
        """Of the network, for one window."""
        return self.steps * {"midpoint": 2, "heun": 2, "kutta38": 4}.get(self.solver, 1)

    @model_validator(mode="after")
    def _halfway_is_one_step(self) -> Self:
        if self.solver == "halfway" and self.steps != 1:
            raise ValueError("the halfway solver takes one step; leave score.steps at 1")
        return self


class ComputeSettings(Section):
    precision: Literal["auto", "float32", "bfloat16", "mixed"] = "auto"
    """auto: bfloat16 on an accelerator, else mixed: float32, with DINOv2's products in a CPU's bfloat16."""
    batch: NonNegativeInt = 0
    """Frames or windows per device when embedding and scoring. 0: 256 on an accelerator, 16 on a CPU."""

    @property
    def dtype(self) -> Precision:
        """Of every network but a mixed trunk. A threshold belongs to it."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"
