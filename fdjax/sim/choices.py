"""The names that a user chooses from."""

from typing import Literal

Suite = Literal["staged", "deployment"]
Split = Literal["demos", "dev", "test"]
Task = Literal["place", "stack", "unstack"]
Camera = Literal["wrist", "fixed"]
