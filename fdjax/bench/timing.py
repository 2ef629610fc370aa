"""Timing by the wall clock, with the device waited for."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np

_FEWEST_CALLS = 3
_MOST_CALLS = 1000


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median, between its quartiles."""

    median: float
    low: float
    high: float
    calls: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        median, low, high = np.percentile(seconds, [50, 25, 75]).tolist()
        return cls(median, low, high, len(seconds))


def elapsed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def race(works: Mapping[str, Callable[[], object]], seconds: float, turn: float = 0) -> dict[str, Timing]:
    """After one call each to warm up, they take turns, so that a change in load falls on all alike.

    That goes on for `seconds`, and at least three rounds. Within a `turn` of that many seconds, one is called
    again and again: the threads of the one before may spin on through the first call.
    """
    for work in works.values():
        elapsed(work)
    times: dict[str, list[float]] = {name: [] for name in works}
    stop = time.perf_counter() + seconds
    for done in range(_MOST_CALLS):
        if done >= _FEWEST_CALLS and time.perf_counter() > stop:
            break
        for name, work in works.items():
            over = time.perf_counter() + turn
            times[name].append(elapsed(work))
            while time.perf_counter() < over:
                times[name].append(elapsed(work))
    return {name: Timing.of(each) for name, each in times.items()}
