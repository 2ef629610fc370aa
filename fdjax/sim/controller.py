"""What drives the arm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fdjax.data.formats.video import Image
from fdjax.sim.choices import Camera
from fdjax.sim.perception import Percept
from fdjax.sim.state import Joints


@dataclass(frozen=True)
class Observation:
    joints: Joints
    percept: Percept
    image: Callable[[Camera], Image]
    """Renders on demand what a camera delivers now, faults included."""


class Controller(Protocol):
    """Serves one episode, and is called once a frame."""

    def act(self, observation: Observation) -> Joints: ...
