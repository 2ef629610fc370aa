"""Batches on their way to the devices, a dispatch ahead of the step."""

import itertools
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from fdjax.cluster.devices import STACKED, WHOLE, place


class Load(NamedTuple):
    """The work of one dispatch."""

    steps: int
    arguments: tuple[Any, jax.Array]
    """On the devices: the batches, stacked and padded to one height, and `steps` again."""


def dispatch_sizes(first: int, last: int, most: int, pause_every: int) -> Iterator[int]:
    """Of the dispatches from step `first` to `last`. None runs past a multiple of `pause_every`."""
    while first < last:
        size = min(most, last - first, pause_every - first % pause_every)
        yield size
        first += size


def loads(batches: Iterable[Any], sizes: Iterable[int], height: int, mesh: Mesh) -> Iterator[Load]:
    remaining = iter(batches)
    for size in sizes:
        group = list(itertools.islice(remaining, size))
        if len(group) < size:
            raise ValueError("the batches ran out before the last step")
        stack = jax.tree.map(_stacked, *group, *group[-1:] * (height - size))
        yield Load(size, (place(stack, STACKED, mesh), place(np.int32(size), WHOLE, mesh)))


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
