"""A simulated SO-101 that records labelled LeRobot datasets. Importing this package does not load MuJoCo."""

from fdjax.sim.choices import Camera, Split, Suite, Task
from fdjax.sim.generation import generate

__all__ = ["Camera", "Split", "Suite", "Task", "generate"]
