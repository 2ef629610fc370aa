"""The arithmetic in a function, and how fast a device can do arithmetic at best."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from fdjax.config.compute import Precision

_TIMINGS = 30


def count_flops(function: Callable[..., Any], *arguments: Any) -> float:
    """As `flops_of`. The arguments may be mere shapes."""
    return flops_of(jax.make_jaxpr(function)(*arguments).jaxpr)


def flops_of(program: core.Jaxpr) -> float:
    """In matrix products, attention and convolutions; of one device, under `shard_map`.

    What is computed again to save memory does not count. A scan counts at its length, which XLA's own
    estimate ignores; a loop of unknown length counts once, and a choice as its dearest branch.
    """
    return sum(_flops(step) for step in program.eqns if "rematted" not in str(step.source_info.name_stack))


def _flops(step: core.JaxprEqn) -> float:
    name, options = step.primitive.name, step.params
    given: list[Any] = [variable.aval for variable in step.invars]
    made: list[Any] = [variable.aval for variable in step.outvars]
    if name == "dot_general":
        summed = options["dimension_numbers"][0][0]
        return 2 * made[0].size * math.prod(given[0].shape[axis] for axis in summed)
    if name == "conv_general_dilated":
        outputs = given[1].shape[options["dimension_numbers"].rhs_spec[0]]
        return 2 * made[0].size * given[1].size / outputs
    if name.startswith("dot_product_attention_"):
        # cuDNN's: two products forwards and four backwards. Keys are (..., token, head, depth).
        return (8 if "bwd" in name else 4) * given[0].size * given[1].shape[-3]
    inner = [flops_of(program) for program in core.jaxprs_in_params(options)]
    if name == "cond":
        return max(inner)
    return sum(inner) * (options["length"] if name == "scan" else 1)


@cache
def matrix_rate(precision: Precision) -> float:
    """One local device's FLOP/s in a large matrix product: the best of many."""
    side, chain = (1024, 1) if jax.default_backend() == "cpu" else (8192, 8)
    # Zeros would draw less power, and run at a higher clock than real work does.
    values = np.random.default_rng(0).standard_normal((side, side), np.float32) * side**-0.5
    matrix = jax.device_put(values.astype(jnp.dtype(precision)), jax.local_devices()[0])

    @jax.jit
    def power(matrix: jax.Array) -> jax.Array:
        result = matrix
        for _ in range(chain):
            result = jnp.matmul(result, matrix, precision="highest")
        return result

    seconds = []
    for _ in range(1 + _TIMINGS):
        start = time.perf_counter()
        power(matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * chain * side**3 / min(seconds)
