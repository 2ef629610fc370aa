"""A network applied to any number of examples by one compiled program."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from fdjax.cluster.devices import SPLIT, WHOLE, local_mesh, over_devices, place
from fdjax.config.training import ClusterSettings
from fdjax.storage.threads import cores
from fdjax.training.allocator import return_freed_memory

Module = TypeVar("Module", bound=nnx.Module)
Tag = TypeVar("Tag")

_IN_FLIGHT = 2
_MOST_THREADS = 32


def host_threads() -> int:
    """How many threads should feed this host's devices. A CPU's cores are mostly needed as the device."""
    return min(max(cores() // 4 if jax.default_backend() == "cpu" else cores() - 2, 1), _MOST_THREADS)


class Inference(Generic[Module]):
    """`apply(module, batch, *shared)` on this host's devices. Batches are padded, so it compiles once."""

    def __init__(
        self, module: Module, apply: Callable[..., Any], per_device: int, mesh: Mesh | None = None
    ) -> None:
        self.mesh = mesh or local_mesh()
        self.size = per_device * self.mesh.size
        graph, state = nnx.split(module)
        leaves, tree = jax.tree.flatten(state)
        self.weights = place(leaves, WHOLE, self.mesh)

        def kernel(weights: list[jax.Array], batch: Any, shared: tuple[jax.Array, ...] = ()) -> Any:
            return apply(nnx.merge(graph, jax.tree.unflatten(tree, weights)), batch, *shared)

        self.kernel, self._launched = kernel, False
        self.compiled = over_devices(kernel, self.mesh, SPLIT, given=(WHOLE, SPLIT, WHOLE))

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The result of each batch of at most `size`. The devices work on one while the next is made."""
        flying: deque[tuple[Any, int]] = deque()
        for batch in batches:
            flying.append((self.launch(_filled([batch], self.size)), _length(batch)))
            if len(flying) > _IN_FLIGHT:
                yield _fetch(*flying.popleft())
        while flying:
            yield _fetch(*flying.popleft())

    def launch(self, batch: Any, *shared: jax.Array) -> Any:
        """Start on a batch of `size`, from the host or from the devices. The result stays on the devices.

        Every device has all of what is `shared`.
        """
        if not self._launched:
            return_freed_memory()
        result = self.compiled(self.weights, place(batch, SPLIT, self.mesh), shared)
        if not self._launched:
            self._launched = True
            return_freed_memory()
        return result


def mixes_jobs(cluster: ClusterSettings) -> bool:
    """Whether a batch may run across the ends of jobs, so that short episodes fill a large device too.

    An example's last bits can then depend on its place in the batch, and so on the jobs before its own.
    """
    return jax.default_backend() != "cpu" and not cluster.deterministic


def packed(
    launch: Callable[[Any], Any], size: int, jobs: Iterable[tuple[Tag, Iterable[Any]]], mix: bool
) -> Iterator[tuple[Tag, Any]]:
    """For each job's examples, which come in chunks of any length, all their results; None if it has none.

    Unless they `mix`, each chunk starts a batch.
    """
    packer, waiting = _Packer(launch, size), deque[tuple[Tag, _Job]]()

    def finished() -> Iterator[tuple[Tag, Any]]:
        while waiting and not waiting[0][1].owed:
            tag, job = waiting.popleft()
            yield tag, jax.tree.map(lambda *parts: np.concatenate(parts), *job.parts) if job.parts else None

    for tag, chunks in jobs:
        waiting.append((tag, job := _Job()))
        for chunk in chunks:
            packer.add(job, chunk)
            if not mix:
                packer.send(keep=_IN_FLIGHT)
        # Only jobs without examples can pile up so: they would wait for ever behind a short batch.
        if len(waiting) > (_IN_FLIGHT + 1) * size:
            packer.send(keep=0)
        yield from finished()
    packer.send(keep=0)
    yield from finished()


@dataclass
class _Job:
    owed: int = 0
    parts: list[Any] = field(default_factory=list)


class _Packer:
    def __init__(self, launch: Callable[[Any], Any], size: int) -> None:
        self._launch, self._size = launch, size
        self._chunks: list[Any] = []
        self._owners: list[tuple[_Job, int, int]] = []
        self._flying: deque[tuple[Any, list[tuple[_Job, int, int]]]] = deque()

    def add(self, job: _Job, chunk: Any) -> None:
        taken, length = 0, _length(chunk)
        while taken < length:
            start = self._owners[-1][2] if self._owners else 0
            count = min(self._size - start, length - taken)
            self._chunks.append(_part(chunk, taken, taken + count))
            self._owners.append((job, start, start + count))
            job.owed, taken = job.owed + 1, taken + count
            if start + count == self._size:
                self.send(keep=_IN_FLIGHT)

    def send(self, keep: int) -> None:
        """Launch what has been added, and take in all results but the last `keep`."""
        if self._chunks:
            self._flying.append((self._launch(_filled(self._chunks, self._size)), self._owners))
            self._chunks, self._owners = [], []
        while len(self._flying) > keep:
            launched, owners = self._flying.popleft()
            result = _fetch(launched, self._size)
            for job, start, stop in owners:
                job.parts.append(_part(result, start, stop))
                job.owed -= 1


def _length(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def _part(batch: Any, start: int, stop: int) -> Any:
    return jax.tree.map(lambda array: array[start:stop], batch)


def _filled(chunks: list[Any], size: int) -> Any:
    """One batch, with the last example repeated up to `size`."""
    missing = size - sum(map(_length, chunks))
    if len(chunks) == 1 and not missing:
        return chunks[0]
    return jax.tree.map(
        lambda *parts: np.concatenate([*parts, parts[-1][-1:].repeat(missing, axis=0)]), *chunks
    )


def _fetch(result: Any, count: int) -> Any:
    return jax.tree.map(lambda array: np.asarray(array)[:count], result)
