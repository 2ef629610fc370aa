"""The names that a user chooses from, and the defaults that the command line shows."""

from typing import Literal

Suite = Literal["staged", "deployment", "natural"]
Split = Literal["demos", "dev", "test", "train"]
Task = Literal["place", "stack", "unstack"]
Camera = Literal["wrist", "fixed"]
Perturbation = Literal["visual", "language", "joint"]
"""Of the scene, of the instruction, or of both."""

POLICY_DEMOS = 9
"""Of each task. So few that the policy fails often enough to learn from."""
POLICY_STEPS = 1000
