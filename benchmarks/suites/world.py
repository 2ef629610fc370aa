"""What the generator needs of a simulator."""

from abc import ABC, abstractmethod

import mujoco
import numpy as np
from jaxtyping import Float

FPS = 10
Point = Float[np.ndarray, "3"]


class World(ABC):
    """One task of a MuJoCo simulator whose hand follows the first mocap body."""

    robot_type: str
    state_names: tuple[str, ...]
    camera: str
    hand: str
    """The body that carries the gripper."""
    item: int
    """The body that the task is about."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.model, self.data = model, data

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> tuple[Point, Point]:
        """Draw a scene, and return the positions of its object and its goal."""

    @abstractmethod
    def step(self, move: Point, grip: float) -> Float[np.ndarray, "4"]:
        """Play a frame that shifts the hand's target by `move` metres. Return the action sent."""

    @abstractmethod
    def state(self) -> Float[np.ndarray, " state"]:
        """Proprioception only."""

    @abstractmethod
    def succeeded(self) -> bool:
        """The environment's own test."""

    def nearly_succeeded(self) -> bool:
        """Whether a person might call the task done. No failure is ever in such a state."""
        return self.succeeded()

    def target(self) -> Point:
        return self.data.mocap_pos[0].copy()

    def geoms_of(self, body: int) -> list[int]:
        """The geoms of a body and of all that hangs from it."""
        bodies = {body}
        for child, parent in enumerate(self.model.body_parentid):
            if parent in bodies:
                bodies.add(child)
        return [geom for geom, owner in enumerate(self.model.geom_bodyid) if owner in bodies]
