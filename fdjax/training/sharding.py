"""Parameter sharding: which arrays are split over the devices, and how a step uses them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from fdjax.cluster.devices import AXIS, WHOLE, data_mesh

Weights = list[Array]

# Biases and gains would cost an exchange each, and save nothing.
_SMALLEST_SPLIT = 1024


@dataclass(frozen=True)
class Sharding:
    """Each large weight is cut into `parts` along its longest axis that divides. One part is plain data
    parallelism.
    """

    parts: int = 1
    shapes: Sequence[tuple[int, ...]] = ()
    """Of the whole weights."""

    def specs(self, tree: Any) -> Any:
        """For whole arrays. A moment has its weight's shape, so it is cut alike."""

        def spec(leaf: Any) -> PartitionSpec:
            axis = self._axis(leaf.shape)
            return WHOLE if axis is None else PartitionSpec(*[None] * axis, AXIS)

        return jax.tree.map(spec, tree)

    def spread(self, tree: Any, mesh: Mesh) -> Any:
        """From arrays that every host has whole."""

        def put(leaf: np.ndarray, spec: PartitionSpec) -> Array:
            return jax.make_array_from_callback(leaf.shape, NamedSharding(mesh, spec), leaf.__getitem__)

        return jax.tree.map(put, tree, self.specs(tree))

    def gathered(self, weights: Weights) -> Weights:
        """Within a kernel: the whole weights, from this device's parts."""
        return [
            part if axis is None else jax.lax.all_gather(part, AXIS, axis=axis, tiled=True)
            for part, axis in self._with_axes(weights)
        ]

    def averaged(self, gradient: Weights) -> Weights:
        """Within a kernel: this device's parts of the mean of all devices' gradients."""
        return [
            jax.lax.pmean(whole, AXIS)
            if axis is None
            else jax.lax.psum_scatter(whole, AXIS, scatter_dimension=axis, tiled=True) / self.parts
            for whole, axis in self._with_axes(gradient)
        ]

    def norm(self, gradient: Weights) -> Float[Array, ""]:
        """Within a kernel: of the whole gradient, from this device's parts."""
        whole = [part for part, axis in self._with_axes(gradient) if axis is None]
        split = [part for part, axis in self._with_axes(gradient) if axis is not None]
        others = jax.lax.psum(optax.tree.norm(split, squared=True), AXIS) if split else 0
        return jnp.sqrt(optax.tree.norm(whole, squared=True) + others)

    def _with_axes(self, weights: Weights) -> list[tuple[Array, int | None]]:
        axes = map(self._axis, self.shapes) if self.parts > 1 else [None] * len(weights)
        return list(zip(weights, axes, strict=True))

    def _axis(self, shape: tuple[int, ...]) -> int | None:
        if self.parts == 1 or math.prod(shape) < _SMALLEST_SPLIT:
            return None
        dividing = [axis for axis, length in enumerate(shape) if length % self.parts == 0]
        return max(dividing, key=shape.__getitem__, default=None)


def collected(tree: Any) -> Any:
    """Whole copies on this host. Where an array is split over hosts, all of them must ask."""

    def whole(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            leaf = jax.device_put(leaf, NamedSharding(data_mesh(), WHOLE))
        return np.array(leaf)

    return jax.tree.map(whole, tree)
