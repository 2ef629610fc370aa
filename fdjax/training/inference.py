"""A network applied to any number of examples by one compiled program."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh

from fdjax.training.devices import SPLIT, WHOLE, local_mesh, over_devices, place

Module = TypeVar("Module", bound=nnx.Module)


class Inference(Generic[Module]):
    """`apply(module, batch)` on the devices of this host. Short batches are padded, so it compiles once."""

    def __init__(
        self, module: Module, apply: Callable[[Module, Any], Any], per_device: int, mesh: Mesh | None = None
    ) -> None:
        self.mesh = mesh or local_mesh()
        self.size = per_device * self.mesh.size
        graph, state = nnx.split(module)
        leaves, tree = jax.tree.flatten(state)
        self.weights = place(leaves, WHOLE, self.mesh)

        def kernel(weights: list[jax.Array], batch: Any) -> Any:
            return apply(nnx.merge(graph, jax.tree.unflatten(tree, weights)), batch)

        self.kernel = kernel
        self.compiled = over_devices(kernel, self.mesh, SPLIT)

    def __call__(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The result of each batch of at most `size`. The devices work on one while the next is made."""
        pending = None
        for batch in batches:
            count = len(jax.tree.leaves(batch)[0])
            padded = jax.tree.map(self._padded, batch)
            launched = (self.compiled(self.weights, place(padded, SPLIT, self.mesh)), count)
            if pending is not None:
                yield _fetch(*pending)
            pending = launched
        if pending is not None:
            yield _fetch(*pending)

    def _padded(self, array: np.ndarray) -> np.ndarray:
        missing = self.size - len(array)
        return np.concatenate([array, array[-1:].repeat(missing, axis=0)]) if missing else array


def _fetch(result: Any, count: int) -> Any:
    return jax.tree.map(lambda array: np.asarray(array)[:count], result)
