"""The training latents as the devices hold them, and the indices that a batch takes from there.

Trajectories lie end to end, in an order that is shuffled for each pass, and a pool is a stretch of that. Each
place in a batch draws from its own part of the pool. So a device holds only the parts of its own places, and
batch k is the same on any number of devices.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fdjax.data.windows.augment import MAX_PACE, uneven_ticks
from fdjax.runtime.score.trajectory import Trajectory

_PATTERNS = 1024
_FEWEST_STEPS = 32
# One pool is in use while the next is read and sent.
_POOLS_IN_MEMORY = 4
_ALIGNMENT = 64
_GOLDEN = (5**0.5 - 1) / 2


class Draws(NamedTuple):
    """For each example, its window and that of its decoy. Ticks count from the start of `Pool.commands`."""

    start: Int[Any, "*batch 2"]
    first: Int[Any, "*batch 2"]
    last: Int[Any, "*batch 2"]
    """Those two are of the window's episode."""
    pattern: Int[Any, "*batch 2"]
    """Which of the pool's. The first is the recorded pace."""


class Share(NamedTuple):
    """What each device holds alone."""

    latents: Float[Any, "device tick camera rows columns channel"]
    offset: Int[Any, "device"]
    """The pool's tick that they begin with."""


class Common(NamedTuple):
    """What all devices hold. Any window's actions may be a decoy."""

    commands: Float[Any, "tick substep action"]
    origins: Float[Any, "tick action"]
    patterns: Int[Any, "pattern step"]
    """The ticks of a window at uneven paces."""


class Pools:
    def __init__(
        self,
        lengths: Sequence[int],
        read: Callable[[int], Trajectory],
        lead: int,
        room: int,
        batch: int,
        steps: int,
        retimed_share: float,
        seed: int,
    ) -> None:
        """`room` is the ticks that may be in memory, and `steps` the length of the schedule."""
        self._lengths, self._read, self._lead = np.array(lengths), read, lead
        self._batch, self._retimed_share, self._seed = batch, retimed_share, seed
        total = sum(lengths)
        self._count = 1 if total <= room else math.ceil(total * _POOLS_IN_MEMORY / max(room, 1))
        self._ticks, self._margin = total / self._count, (MAX_PACE + 1) * (lead + 1)
        a_pass = min(self._ticks / batch, steps / self._count)
        self.span = steps if self._count == 1 else max(math.ceil(a_pass), _FEWEST_STEPS)
        """The steps that draw from one pool. A short schedule moves on sooner, to see more episodes."""
        random = np.random.default_rng(seed)
        self._phases = random.random(batch)
        uneven = (uneven_ticks(lead + 1, random) for _ in range(_PATTERNS - 1))
        self._patterns = np.array([np.arange(lead + 1), *uneven], np.int32)
        self._layout = lru_cache(maxsize=_POOLS_IN_MEMORY)(self._laid_out)

    def draws(self, places: range, step: int) -> Draws:
        """For those places of the batch."""
        _, edges, begin = self._layout(step // self.span)
        random = np.random.default_rng((self._seed, 1, step))
        # By the golden ratio, a place gets round its part before it comes near any window again.
        own = (np.arange(self._batch) + (self._phases + step * _GOLDEN) % 1) / self._batch
        shares = np.stack([own, random.random(self._batch)], axis=1)[places.start : places.stop]
        patterns = random.integers(1, _PATTERNS, (self._batch, 2))
        patterns *= random.random(patterns.shape) < self._retimed_share
        at = np.minimum(begin + shares * self._ticks, edges[-1] - 0.5)
        episodes = np.searchsorted(edges, at, side="right") - 1
        first, length = edges[episodes], edges[episodes + 1] - edges[episodes]
        start = first + (at - first) * (length - self._lead) // length
        parts = start, first, first + length - 1, patterns[places.start : places.stop]
        return Draws(*(part.astype(np.int32) for part in parts))

    def load(self, devices: range, of: int, number: int) -> tuple[Share, Common]:
        """Pool `number`, for these `devices` of so many."""
        items, edges, begin = self._layout(number)
        like, width = self._read(items[0]), math.ceil(self._ticks / of) + 2 * self._margin + 1
        offsets = (begin - self._margin + np.array(devices) * self._ticks / of).astype(np.int32)
        latents = _aligned_zeros((len(devices), width, len(like.latents), *like.latents[0].shape[1:]))
        commands, origins = (
            np.zeros((math.ceil(self._ticks) + 2 * self._margin + 1, *part.shape[1:]), np.float32)
            for part in (like.commands, like.origins)
        )
        for item, first in zip(items, edges, strict=False):
            trajectory = self._read(item)
            _copy(trajectory.commands, commands, first)
            _copy(trajectory.origins, origins, first)
            for held, offset in zip(latents, offsets, strict=True):
                for camera, values in enumerate(trajectory.latents):
                    _copy(values, held[:, camera], first - offset)
        return Share(latents, offsets), Common(commands, origins, self._patterns)

    def _laid_out(self, number: int) -> tuple[list[int], Int[np.ndarray, "edge"], float]:
        """The trajectories in a pool, the ticks at which they begin and end, and where its draws begin."""
        passes, part = divmod(number, self._count)
        order = np.random.default_rng((self._seed, 0, passes)).permutation(len(self._lengths))
        edges, begin = np.cumsum([0, *self._lengths[order]]), part * self._ticks
        low, high = np.searchsorted(edges, [begin, begin + self._ticks], side="right")
        origin = math.floor(begin) - self._margin
        return order[low - 1 : high].tolist(), edges[low - 1 : high + 1] - origin, begin - origin


def _aligned_zeros(shape: tuple[int, ...]) -> Float[np.ndarray, "*shape"]:
    """A CPU device uses an aligned array where it lies, and copies any other."""
    spare = np.zeros(math.prod(shape) + _ALIGNMENT, np.float32)
    return spare[-spare.ctypes.data % _ALIGNMENT // spare.itemsize :][: math.prod(shape)].reshape(shape)


def _copy(source: np.ndarray, target: np.ndarray, at: int) -> None:
    """What falls within `target`, were the `source` to begin there `at`."""
    start, stop = max(at, 0), min(at + len(source), len(target))
    if start < stop:
        target[start:stop] = source[start - at : stop - at]
