"""Progress on stderr: a bar on a terminal, and a line now and then in a log file."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 20


def track(
    items: Iterable[Item], description: str, total: int | None = None, status: Callable[[], str] = str
) -> Iterator[Item]:
    """Yield `items` while showing how many are done, followed by the text from `status`.

    It is silent where the package's warnings are.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    console = Console(stderr=True, quiet=not logging.getLogger("fdjax").isEnabledFor(logging.WARNING))
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[status]}", markup=False),
    )
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, status="")
        last_line = time.monotonic()
        for done, item in enumerate(items, start=1):
            yield item
            bar.update(task, completed=done, status=status())
            if not console.is_terminal and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                console.out(f"{description} {done}/{total or '?'} {status()}".rstrip(), highlight=False)
                last_line = time.monotonic()
