"""The newest latents, on the devices. The VAE writes them there, and the detector's kernel cuts windows."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Shaped

from fdjax.cluster.devices import AXIS, SPLIT, WHOLE, over_devices, place
from fdjax.detectors.protocol import WindowShape

NOWHERE = -1

# The encoder is an episode and a few batches ahead. The host sends the start of a longer episode.
_AHEAD_TICKS, _AHEAD_BATCHES = 1024, 8


@dataclass(eq=False, slots=True)
class Slot:
    """One frame's latents."""

    on_host: Float[np.ndarray, "rows columns channel"]
    place: int
    """How many frames the ring had taken before it."""


class LatentRing:
    def __init__(self, shape: WindowShape, size: int, mesh: Mesh) -> None:
        """`size` is that of a batch of frames, and of one of windows."""
        self._shape, self._size, self._mesh = shape, size, mesh
        self._most_needed = size * shape.cameras * (shape.history + 2)
        batches = shape.cameras * -(-_AHEAD_TICKS // size) + _AHEAD_BATCHES
        self._capacity, self._taken = self._most_needed + size * batches, 0
        self._write = over_devices(_written, mesh, WHOLE, donate=True, given=(WHOLE, SPLIT, WHOLE))

    @cached_property
    def latents(self) -> Float[Array, "frame rows columns channel"]:
        shape = self._capacity, self._shape.rows, self._shape.columns, self._shape.channels
        return place(np.zeros(shape, np.float32), WHOLE, self._mesh)

    def keep(self, batch: Float[Array, "size rows columns channel"]) -> Int[np.ndarray, "size"]:
        """Gives each frame's place."""
        self.latents = self._write(self.latents, batch, np.int32(self._taken % self._capacity))
        self._taken += self._size
        return np.arange(self._taken - self._size, self._taken)

    def find(self, slots: Shaped[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        """Where in `latents` the slots of one batch of windows are. The host sends those that it lacks."""
        oldest = max(self._taken + self._most_needed - self._capacity, 0)
        lacking = [slot for slot in dict.fromkeys(slots.flat) if slot.place < oldest]
        for start in range(0, len(lacking), self._size):
            some = lacking[start : start + self._size]
            batch = np.stack([slot.on_host for slot in some + some[:1] * (self._size - len(some))])
            for slot, where in zip(some, self.keep(place(batch, SPLIT, self._mesh)).tolist(), strict=False):
                slot.place = where
        return np.array([slot.place % self._capacity for slot in slots.flat], np.int32).reshape(slots.shape)


def slots_of(
    latents: Float[np.ndarray, "tick rows columns channel"], places: Int[np.ndarray, "tick"] | None
) -> Shaped[np.ndarray, "tick"]:
    known = [NOWHERE] * len(latents) if places is None else places.tolist()
    return np.fromiter(map(Slot, latents, known), object, len(latents))


def _written(
    ring: Float[Array, "frame rows columns channel"],
    batch: Float[Array, "share rows columns channel"],
    at: Int[Array, ""],
) -> Float[Array, "frame rows columns channel"]:
    return jax.lax.dynamic_update_slice_in_dim(ring, jax.lax.all_gather(batch, AXIS, tiled=True), at, 0)
