"""The settings that say how a trained run scores."""

from typing import Literal

from pydantic import PositiveInt

from fdjax.config.section import Section

Precision = Literal["float32", "bfloat16"]
Solver = Literal["euler", "midpoint", "heun", "kutta38"]


class ScoreSettings(Section):
    solver: Solver = "kutta38"
    """euler, midpoint, heun or kutta38: 1, 2, 2 and 4 network calls a step."""
    steps: PositiveInt = 1
    """Solver steps."""
    readout: Literal["channels", "published", "forward"] = "channels"
    """channels: several scaled readings. published: the sum of squares. forward: the forward error."""


class ComputeSettings(Section):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the networks' arithmetic. auto: bfloat16 on an accelerator. Weights and solver stay float32."""
    batch: PositiveInt = 8
    """Frames or windows per device when embedding and scoring."""
