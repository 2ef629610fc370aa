"""The one held-out split. A family, such as a rollout and its perturbed siblings, stays on one side."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


def families(items: Sequence[Item], family: Callable[[Item], str]) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = defaultdict(list)
    for item in items:
        found[family(item)].append(item)
    return found


def split_by_family(
    items: Sequence[Item],
    share: float,
    family: Callable[[Item], str],
    rank: Callable[[str], Any],
    outcome: Callable[[Item], Hashable] = lambda _: True,
    at_most: int = sys.maxsize,
) -> tuple[list[Item], list[Item]]:
    """The rest, and about `share` of the families, those of the lowest `rank`. Both keep their order.

    Of the families that succeed, those that fail and those that do both, each side gets one where it can,
    and `at_most` are held out.
    """
    kinds: dict[frozenset[Hashable], list[str]] = defaultdict(list)
    for name, members in families(items, family).items():
        kinds[frozenset(map(outcome, members))].append(name)
    held: set[str] = set()
    for names in kinds.values():
        held.update(
            sorted(names, key=rank)[: min(max(round(share * len(names)), 1), at_most, len(names) - 1)]
        )
    return [item for item in items if family(item) not in held], [
        item for item in items if family(item) in held
    ]
