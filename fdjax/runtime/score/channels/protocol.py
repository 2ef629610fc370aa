"""What every channel is: one way to read a rollout, as a number for each tick."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from ..pose import PoseEvidence
from ..robot import RobotSpec
from ..trace import Trace
from ..trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Demonstrations(NamedTuple):
    """The successes that a run is trained on."""

    trajectories: Sequence[Trajectory]
    """As recorded."""
    relit: Sequence[Sequence[Trajectory]]
    """For each of those, its copies in other light."""
    robot: RobotSpec
    poses: Sequence[PoseEvidence] = ()
    """For a channel that `reads_pose`: each trajectory's, out of fold, at the ticks that get a score."""


class PatchValues(NamedTuple):
    """A reading that can be shown as a heat map."""

    values: Float[np.ndarray, "tick camera"]
    patches: Float[np.ndarray, "tick camera rows columns"]
    """Each patch's part in the value. Not negative."""

    @property
    def newest(self) -> Float[np.ndarray, "rows columns"]:
        """The last tick's patches, of the camera with the highest value."""
        return self.patches[-1, self.values[-1].argmax()]


class Channel(ABC):
    """A causal reading of a rollout, in NumPy, so that offline scoring and the robot run the same code.

    A class from outside need not inherit from this one, and so needs no import that the robot lacks. It gets
    the defaults all the same.
    """

    name: ClassVar[str]
    """In alarms and in the scores file."""
    history: ClassVar[int]
    """How many of the last ticks `read` needs, the newest included. Anything older goes in `Trace.memory`."""
    revision: ClassVar[int] = 1
    """Raise it when `read` can no longer use what an earlier `fit` gave."""
    weight: ClassVar[float] = 1.0
    """Multiplies the scaled values under `score.readout channels`. A pooled score has no weights."""
    default: ClassVar[bool] = True
    """Whether a built-in channel is among those that `default` stands for."""
    reads_pose: ClassVar[bool] = False
    """Whether it needs `Trace.pose`."""
    least_unit: ClassVar[float] = 1e-6
    """The floor of the scale, which keeps a channel that never stirred from alarming on a trifle."""
    scaled_on: ClassVar[Literal["held_out", "training"]] = "held_out"
    """The training demonstrations are more, and show the tails. They come without `Trace.surprise`, and a
    channel that remembers them must leave `Trace.demonstration` out.
    """
    family: ClassVar[str] = ""
    """Channels of one family share their `fit` and its tensors."""

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        """From what `fit` gave."""
        self.tensors = tensors

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        """All that the channel keeps of the demonstrations. The run and the bundle store it."""
        return {}

    @abstractmethod
    def read(self, trace: Trace) -> Float[np.ndarray, "tick *camera"] | PatchValues:
        """A value for each of at least the last `trace.steps` ticks, or one for each camera at each.

        Higher is stranger, in any unit. Several threads may call it at once.
        """

    @abstractmethod
    def explain(self, trace: Trace) -> str:
        """A sentence on why the value of the last tick is high. It follows a `read` up to that tick."""

    def done(self, trace: Trace) -> Bool[np.ndarray, "step"] | None:
        """Whether the task is done at each step of the last `read`, if the channel can tell."""
        return None
