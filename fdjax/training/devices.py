"""One data axis over all devices, and the defaults that depend on what those devices are."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fdjax.config.compute import Precision
from fdjax.config.settings import Preset
from fdjax.data.cache import cache_root

AXIS = "data"
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def default_preset() -> Preset:
    return "small" if jax.default_backend() == "cpu" else "base"


def default_precision() -> Precision:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


@cache
def data_mesh() -> Mesh:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
    return jax.make_mesh((jax.device_count(),), (AXIS,), axis_types=(AxisType.Auto,))


def place(tree: Any, spec: PartitionSpec, mesh: Mesh) -> Any:
    return jax.device_put(tree, NamedSharding(mesh, spec))


def over_devices(
    kernel: Callable[[Any, Any], Any], mesh: Mesh, result: PartitionSpec, training: bool = False
) -> Any:
    """Compile `kernel(state, batch)`: every device gets all of the state and its share of the batch.

    In `training`, the state is donated to the result.
    """

    def exact(state: Any, batch: Any) -> Any:
        # Accelerators would otherwise round float32 products to fewer bits. bfloat16 ones are not affected.
        with jax.default_matmul_precision("highest"):
            return kernel(state, batch)

    # diffrax's loop does not pass the check of varying axes.
    mapped = jax.shard_map(exact, mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=result, check_vma=False)
    if not training:
        return jax.jit(mapped)
    # With a gradient's many small reductions, XLA's own CPU kernels beat those of its YNN library.
    options = {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.default_backend() == "cpu" else None
    return jax.jit(mapped, donate_argnums=(0,), compiler_options=options)
