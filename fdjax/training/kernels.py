"""A module and its loss, as the two programs that train it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Key

from fdjax.cluster.devices import SPLIT, STACKED, WHOLE, deterministic, over_devices
from fdjax.config.training import ClusterSettings, TrainSettings
from fdjax.training.feed import POOL
from fdjax.training.sharding import Sharding, Weights
from fdjax.training.step import Cutter, Trainer

Module = TypeVar("Module", bound=nnx.Module)
Loss = Callable[[Module, Any, Key[Array, "batch"]], Float[Array, ""]]
"""The mean loss of a batch, given one key per example."""


class Kernels(Generic[Module]):
    def __init__(
        self,
        module: Module,
        loss: Loss[Module],
        settings: TrainSettings,
        cluster: ClusterSettings,
        seed: int,
        mesh: Mesh,
        cut: Cutter | None = None,
    ) -> None:
        module.set_attributes(rematerialise=cluster.rematerialise, raise_if_not_found=False)
        graph, parameters, *fixed = nnx.split(module, nnx.Param, ...)
        leaves, self._tree = jax.tree.flatten(parameters)
        weights: list[Any] = [np.asarray(leaf) for leaf in leaves]
        self._module = module

        def objective(weights: Weights, batch: Any, keys: Key[Array, "batch"]) -> Float[Array, ""]:
            merged = nnx.merge(graph, jax.tree.unflatten(self._tree, weights), *fixed, copy=True)
            return loss(merged, batch, keys)

        self.sharding = Sharding(
            mesh.size if cluster.shard_parameters else 1, [weight.shape for weight in weights]
        )
        self.trainer = Trainer(objective, settings, seed, self.sharding, cut)
        self.start = self.trainer.start(weights)
        specs = self.sharding.specs(self.start)
        with deterministic(cluster.deterministic):
            self.steps = over_devices(
                self.trainer.steps,
                mesh,
                specs,
                training=True,
                donate=True,
                given=(specs, STACKED, WHOLE, POOL),
            )
            self.evaluate = over_devices(
                self.trainer.evaluate, mesh, WHOLE, given=(specs.weights, SPLIT, POOL)
            )

    def update_module(self, weights: Weights) -> None:
        nnx.update(self._module, jax.tree.unflatten(self._tree, weights))
