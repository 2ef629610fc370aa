"""Grain batches over arrays that stay on disk. Batch k is a function of the seed and k alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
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
        self._starts = np.concatenate([[0], np.cumsum(counts)])
        self._open = lru_cache(maxsize=None if resident else _OPEN_EPISODES)(open_episode)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int) -> tuple[Part, int]:
        episode = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self._open(episode), index - int(self._starts[episode])


@dataclass(frozen=True)
class Batches(Generic[Part]):
    source: EpisodeSource[Part]
    example: Callable[[Part, int, np.random.Generator], Any]
    """The example at a place in an episode."""
    size: int
    seed: int

    def __call__(self, start: int, stop: int) -> Iterator[Any]:
        """Batches `start` to `stop` of an endless, reshuffled stream, read ahead in a thread."""
        places = grain.MapDataset.source(self.source).shuffle(self.seed).repeat()
        examples = places.random_map(
            lambda place, random: self.example(place[0], place[1], random), seed=self.seed
        )
        batches = examples[start * self.size : stop * self.size].batch(self.size)
        return iter(
            batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_READ_AHEAD))
        )
