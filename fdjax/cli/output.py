"""Results on stdout."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fdjax.errors import UserError

if TYPE_CHECKING:
    from fdjax.evaluation.curves import Unscored


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 160).print(table)


def print_json(result: Any) -> None:
    print(json.dumps(asdict(result), indent=2, default=str))


def fail_if_unscored(unscored: Sequence["Unscored"]) -> None:
    if unscored:
        listing = "".join(f"\n  episode {item.episode_index}: {item.reason}" for item in unscored)
        raise UserError(
            f"{len(unscored)} of the episodes could not be scored, and must not be taken as free of alarms. "
            f"Repair them, or leave them out with --episodes.{listing}"
        )
