"""The settings that say how a dataset is read."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from fdjax.config.section import Names, Section


class DataSettings(Section):
    cameras: Names = ()
    """Cameras to watch. Empty: the one wrist camera, or the only camera."""
    features: Names = ()
    """Precomputed features to watch in place of cameras and DINOv2."""
    action_column: str = "action"
    """The column with the commands."""
    state_column: str = "observation.state"
    """The column with the measured joints."""
    action_kind: Literal["auto", "absolute", "velocity"] = "auto"
    """absolute, velocity, or auto: absolute if the commands track the state."""
    rate: PositiveFloat = 10.0
    """The model's rate, in Hz."""
    substeps: PositiveInt = 3
    """Commands per model step."""
    held_out_share: float = Field(0.15, gt=0, lt=1)
    """Share of the episodes kept from training, to watch the loss and to scale the score."""
    max_held_out: PositiveInt = 64
    """The most episodes to hold out."""
    max_broken_share: float = Field(0.1, ge=0, le=1)
    """Training stops if more of the episodes than this are unusable."""
