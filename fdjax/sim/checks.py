"""Checks of the arguments that the simulator's commands share."""

from collections.abc import Sequence
from typing import Any, get_args

from fdjax.errors import UserError
from fdjax.sim.choices import Task

_LARGEST = 2**31 - 1


def choose(name: str, value: str, literal: object) -> Any:
    if value not in get_args(literal):
        raise UserError(f"There is no {name} {value!r}. Choose from: {', '.join(get_args(literal))}.")
    return value


def choose_tasks(task: str | Sequence[str]) -> list[Task]:
    if not task:
        raise UserError(f"No task was named. Choose from: {', '.join(get_args(Task))}.")
    return [choose("task", name, Task) for name in dict.fromkeys([task] if isinstance(task, str) else task)]


def check_range(name: str, value: int, low: int, high: int = _LARGEST) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise UserError(f"{name} is {value}. Give a whole number from {low} to {high}.")


def check_size(size: int) -> None:
    check_range("size", size, 64, 2048)
    if size % 2:
        raise UserError(f"size is {size}, but the video format needs an even one. Use {size + 1}.")
