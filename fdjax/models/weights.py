"""A module's variables as arrays by dotted name, which is how they are stored."""

import hashlib
from collections.abc import Callable, Mapping
from typing import TypeVar

import jax
import numpy as np
from flax import nnx

from fdjax.errors import UserError

Module = TypeVar("Module", bound=nnx.Module)
Tensors = dict[str, np.ndarray]


def initialised(build: Callable[[nnx.Rngs], Module], seed: int) -> Module:
    graph, state = jax.jit(lambda key: nnx.split(build(nnx.Rngs(key))))(jax.random.key(seed))
    return nnx.merge(graph, state)


def restored(build: Callable[[nnx.Rngs], Module], tensors: Mapping[str, np.ndarray]) -> Module:
    """Every variable gets its tensor, and every tensor its variable."""
    graph, state = jax.eval_shape(lambda: nnx.split(build(nnx.Rngs(0))))
    wanted = {name: leaf.shape for name, leaf in _named(state).items()}
    given = {name: tensor.shape for name, tensor in tensors.items()}
    if wanted != given:
        name = min(name for name in wanted | given if wanted.get(name) != given.get(name))
        raise UserError(
            f"The weights do not fit the settings: {name} has shape {given.get(name)}, not {wanted.get(name)}. "
            "Restore the run's files from a good copy."
        )
    return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), [tensors[name] for name in wanted]))


def tensors_of(module: nnx.Module) -> Tensors:
    return {name: np.asarray(leaf, order="C") for name, leaf in _named(nnx.state(module)).items()}


def tensors_digest(tensors: Mapping[str, np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(f"{name}{tensors[name].shape}".encode())
        hashed.update(tensors[name].tobytes())
    return hashed.hexdigest()[:32]


def _named(state: nnx.State) -> dict[str, jax.Array]:
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(state))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
