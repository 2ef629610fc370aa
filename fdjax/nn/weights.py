"""A module's variables as arrays by dotted name, which is how they are stored."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeVar

import jax
import numpy as np
from flax import nnx

from fdjax.errors import UserError

Module = TypeVar("Module", bound=nnx.Module)
Tensors = dict[str, np.ndarray]


class Init:
    """The source of a module's first weights. Without a seed it gives zeros, for stored ones to replace."""

    def __init__(self, seed: int | None) -> None:
        self._seed, self._random = seed, np.random.default_rng(seed or 0)

    def __call__(self, shape: tuple[int, ...], deviation: float) -> np.ndarray:
        """Normal numbers, from NumPy: jax.random takes seconds to compile for every shape."""
        if self._seed is None:
            return np.zeros(shape, np.float32)
        return deviation * self._random.standard_normal(shape, np.float32)

    @cached_property
    def rngs(self) -> nnx.Rngs:
        """For Flax's own layers."""
        return nnx.Rngs(self._seed or 0)


def initialised(build: Callable[[Init], Module], seed: int) -> Module:
    return build(Init(seed))


def restored(build: Callable[[Init], Module], tensors: Mapping[str, np.ndarray]) -> Module:
    """Every variable gets its tensor, and every tensor its variable."""
    graph, state = nnx.split(build(Init(None)))
    wanted = {name: leaf.shape for name, leaf in _named(state).items()}
    given = {name: tensor.shape for name, tensor in tensors.items()}
    if wanted != given:
        name = min(name for name in wanted | given if wanted.get(name) != given.get(name))
        raise UserError(
            f"The weights do not fit the settings: {name} has shape {given.get(name)}, not "
            f"{wanted.get(name)}. Restore the run's files from a good copy."
        )
    return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), [tensors[name] for name in wanted]))


def tensors_of(module: nnx.Module) -> Tensors:
    return {name: np.asarray(leaf, order="C") for name, leaf in _named(nnx.state(module)).items()}


def _named(state: nnx.State) -> dict[str, jax.Array]:
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
