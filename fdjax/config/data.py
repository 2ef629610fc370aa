"""The settings that say how a dataset is read."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from fdjax.config.section import Names, Section, part_name


def _joined(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


def _unset(value: object) -> object:
    return None if str(value).lower() in ("", "none", "null") else value


Columns = Annotated[str, BeforeValidator(_joined)]

TYPICAL = "typical"

READING = (
    "reader",
    "action_column",
    "state_column",
    "split",
    "fps",
    "demonstrations",
    "policy_column",
    "use_judgments",
    "min_judged_score",
)
"""The settings that are about one dataset, and not about the model that it is read for."""


class DataSettings(Section):
    cameras: Names = ()
    """Cameras to watch. Empty: the one wrist camera, or the only camera."""
    features: Names = ()
    """Precomputed features to watch in place of cameras and DINOv2."""
    reader: Annotated[str, part_name("auto", "lerobot", "rlds")] = "auto"
    """The reader to try first: auto, lerobot, rlds, or package.module:Name for another format."""
    action_column: Columns = "action"
    """The column with the commands, or several, as in action.arm,action.gripper or action.*."""
    state_column: Columns = "observation.state"
    """The column with the measured joints, or several."""
    split: str = ""
    """The split of an RLDS dataset. Empty: train, or the only one."""
    fps: Annotated[float | None, BeforeValidator(_unset)] = Field(None, ge=0.1, le=10_000)
    """The frame rate of an RLDS dataset, which states none. None: each step is one step of the model."""
    action_kind: Literal["auto", "absolute", "velocity"] = "auto"
    """absolute, velocity, or auto: absolute if the commands track the state."""
    rate: PositiveFloat = 10.0
    """The model's rate, in Hz."""
    substeps: PositiveInt = 3
    """Commands per model step."""
    rigs: Literal["auto", "one", "many"] = "auto"
    """Whether the datasets are of one rig, or each gets its own statistics. auto: many in a collection."""
    rig: str = "auto"
    """Which of a run's many rigs a dataset is scored as: auto, typical, or a training dataset's name."""
    demonstrations: str = Field("", pattern=r"^$|^[^=]*[^=\s][^=]*=.*\S.*$")
    """COLUMN=VALUE in the episodes table. Training takes these episodes; calibrate and evaluate, the rest."""
    policy_column: str = ""
    """The episodes table's column that names the policy, for evaluate. Empty: policy_type, if it exists."""
    use_judgments: bool = True
    """Train only on the episodes that meta/judgments.json keeps, where there is one."""
    min_judged_score: float = Field(0, ge=0, le=10)
    """The lowest overall_score in those judgments to train on."""
    held_out_share: float = Field(0.15, gt=0, lt=1)
    """Share of the episodes kept from training, to watch the loss and to scale the score."""
    max_held_out: PositiveInt = 64
    """The most episodes to hold out."""
    max_broken_share: float = Field(0.1, ge=0, le=1)
    """Training stops if more of the episodes than this are unusable."""
