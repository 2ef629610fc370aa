"""What a policy and an environment must offer to be rolled out. Nothing here needs MuJoCo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from jaxtyping import Float, Shaped

from fdjax.data.formats.video import Image
from fdjax.data.labels import Label


@dataclass(frozen=True)
class Observation:
    """All that a policy may know at one frame."""

    joints: Float[np.ndarray, "joint"]
    images: Mapping[str, Image]
    """By the camera's short name, such as `wrist`. RGB as uint8, with even sides of 64 or more."""
    instruction: str


@dataclass(frozen=True)
class Decision:
    action: Float[np.ndarray, "action"]
    features: Mapping[str, Float[np.ndarray, "_feature"]] = field(default_factory=dict)
    """Vectors to record, such as the last hidden state. Each becomes a column, so give it at every frame."""


@dataclass(frozen=True)
class Outcome:
    label: Label
    columns: Mapping[str, Shaped[np.ndarray, "frame ..."]] = field(default_factory=dict)
    """What else the environment knows of each frame. It is recorded, and never shown to the policy."""


class Policy(Protocol):
    fps: int
    """The rate that it was trained at."""

    def reset(self, seed: int) -> None:
        """Forget the last episode, and draw all of the next one's noise from `seed`."""

    def act(self, observation: Observation) -> Decision:
        """Called once a frame. A policy that predicts chunks keeps its own queue."""


class Environment(Protocol):
    fps: int
    robot_type: str
    joint_names: Sequence[str]
    action_names: Sequence[str]

    def reset(self, seed: int, *, visual: bool, language: bool) -> Observation:
        """Begin the episode that `seed` stands for, with its scene or its instruction perturbed, or both.

        A seed must give the same episode apart from those perturbations.
        """

    def step(self, action: Float[np.ndarray, "action"]) -> Observation | None:
        """None once the episode is over, which must be within 10,000 frames."""

    def outcome(self) -> Outcome:
        """Of the episode that just ended."""
