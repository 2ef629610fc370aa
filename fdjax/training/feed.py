"""Batches on their way to the devices, a dispatch ahead of the step."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from fdjax.cluster.devices import SPLIT, STACKED, WHOLE, place
from fdjax.storage.threads import mapped

BatchRange = Callable[[int, int], Iterator[Any]]
"""The batches from one step up to another. Among several hosts, this one's stretch of each."""

POOL = (SPLIT, WHOLE)


@dataclass(frozen=True)
class Pooled:
    """Batches of indices into a pool, which stays on the devices for `span` steps."""

    batches: BatchRange
    load: Callable[[int], tuple[Any, Any]]
    """A pool by its number: this host's stretch of what is split, and what every device has whole."""
    span: int

    @classmethod
    def of(cls, batches: "BatchRange | Pooled") -> "Pooled":
        """Plain batches have one empty pool."""
        return batches if isinstance(batches, Pooled) else cls(batches, lambda _: (None, None), 2**62)

    def placed(self, number: int, mesh: Mesh) -> tuple[Any, Any]:
        split, whole = self.load(number)
        return place(split, SPLIT, mesh), place(whole, WHOLE, mesh)


class Load(NamedTuple):
    """The work of one dispatch."""

    steps: int
    arguments: tuple[Any, jax.Array, Any]
    """On the devices: the batches, stacked and padded to one height, `steps` again, and the pool."""


def dispatch_sizes(first: int, last: int, most: int, pause_every: int) -> Iterator[int]:
    """Of the dispatches from step `first` to `last`. None runs past a multiple of `pause_every`."""
    while first < last:
        size = min(most, last - first, pause_every - first % pause_every)
        yield size
        first += size


def loads(feed: Pooled, first: int, last: int, height: int, pause_every: int, mesh: Mesh) -> Iterator[Load]:
    """Of the steps from `first` up to `last`. A thread fills the next pool while one is in use."""
    batches, numbers = feed.batches(first, last), range(first // feed.span, -(-last // feed.span))
    with closing(mapped(lambda number: feed.placed(number, mesh), numbers, 1)) as pools:
        for number, pool in zip(numbers, pools, strict=True):
            start, stop = max(first, number * feed.span), min(last, (number + 1) * feed.span)
            for size in dispatch_sizes(start, stop, height, pause_every):
                yield _load(batches, size, height, pool, mesh)


def _load(batches: Iterable[Any], size: int, height: int, pool: Any, mesh: Mesh) -> Load:
    group = list(itertools.islice(batches, size))
    if len(group) < size:
        raise ValueError("the batches ran out before the last step")
    stack = jax.tree.map(_stacked, *group, *group[-1:] * (height - size))
    return Load(size, (place(stack, STACKED, mesh), place(np.int32(size), WHOLE, mesh), pool))


def _stacked(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays) if len(arrays) > 1 else arrays[0][None]


def ahead(items: Iterator[Load]) -> Iterator[tuple[Load, float]]:
    """Each, with the seconds that it was waited for. A thread makes the next while one is in use."""
    with ThreadPoolExecutor(1, "feed") as thread:
        coming = thread.submit(next, items, None)
        while True:
            start = time.perf_counter()
            if (item := coming.result()) is None:
                return
            waited = time.perf_counter() - start
            coming = thread.submit(next, items, None)
            yield item, waited
