"""A simulated SO-101, and any policy's rollouts, as labelled datasets. Importing this loads no MuJoCo."""

from fdjax.data.labels import Label
from fdjax.sim.choices import Camera, Perturbation, Split, Suite, Task
from fdjax.sim.contrast import contrast_sets
from fdjax.sim.generation import generate
from fdjax.sim.protocol import Decision, Environment, Observation, Outcome, Policy

__all__ = [
    "Camera",
    "Decision",
    "Environment",
    "Label",
    "Observation",
    "Outcome",
    "Perturbation",
    "Policy",
    "Split",
    "Suite",
    "Task",
    "contrast_sets",
    "generate",
]
