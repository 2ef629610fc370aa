"""Grain batches over arrays that stay on disk. Batch k is a function of the seed and k alone."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, Generic, TypeVar

import grain
import numpy as np

Part = TypeVar("Part")

# Each open episode holds a few file descriptors, and macOS allows a process 256.
_OPEN_EPISODES = 40
_READ_AHEAD = 8


class EpisodeSource(Generic[Part]):
    """The places in many episodes under one index.

    Only recently used episodes stay open, unless they are `resident`: in memory, where they hold no file.
    """

    def __init__(
        self, counts: Sequence[int], open_episode: Callable[[int], Part], resident: bool = False
    ) -> None:
        self._starts = [0, *accumulate(map(int, counts))]
        self._open = lru_cache(maxsize=None if resident else _OPEN_EPISODES)(open_episode)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[Part, int]:
        episode = bisect_right(self._starts, index) - 1
        return self._open(episode), index - self._starts[episode]


@dataclass(frozen=True)
class Batches(Generic[Part]):
    source: EpisodeSource[Part]
    example: Callable[[Part, int, np.random.Generator], Any]
    """The example at a place in an episode."""
    size: int
    seed: int

    places: range | None = None
    """The part of every batch to make, such as one host's. Default: all of it."""

    def __call__(self, start: int, stop: int) -> Iterator[Any]:
        """Batches `start` to `stop` of an endless, reshuffled stream, read ahead in a thread."""
        stream = grain.MapDataset.source(self.source).shuffle(self.seed).repeat()
        examples = stream.random_map(
            lambda place, random: self.example(place[0], place[1], random), seed=self.seed
        )
        places = self.places or range(self.size)

        def example(number: int) -> Any:
            batch, place = divmod(number, len(places))
            return examples[batch * self.size + places[place]]

        numbers = grain.MapDataset.range(start * len(places), stop * len(places))
        return _read_ahead(numbers.map(example).batch(len(places)))


def numbered_batches(batch: Callable[[int], Any], start: int, stop: int) -> Iterator[Any]:
    """For batches that are made whole, from their number."""
    return _read_ahead(grain.MapDataset.range(start, stop).map(batch))


def _read_ahead(batches: grain.MapDataset) -> Iterator[Any]:
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_READ_AHEAD)))
