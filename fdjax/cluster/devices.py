"""One data axis over all devices, and the defaults that depend on what those devices are."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from platform import machine
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fdjax.config.compute import Precision
from fdjax.config.settings import Preset
from fdjax.errors import UserError
from fdjax.storage.cache_folder import cache_root

AXIS = "data"
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(AXIS)
STACKED = PartitionSpec(None, AXIS)
"""Several batches, each of them split."""

_WITHOUT_YNN = {"xla_cpu_experimental_ynn_fusion_type": ""}
_deterministic = ContextVar("deterministic", default=False)


def default_preset() -> Preset:
    return "small" if jax.default_backend() == "cpu" else "base"


def default_precision() -> Precision:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def default_steps_per_dispatch() -> int:
    return 1 if jax.default_backend() == "cpu" else 8


@cache
def data_mesh() -> Mesh:
    """Over the devices of all hosts, in the hosts' order, so that each holds one stretch of a batch."""
    counts = Counter(device.process_index for device in jax.devices()).values()
    if min(counts) != max(counts):
        raise UserError(
            f"Some hosts have {min(counts)} devices and some {max(counts)}. Give all the same number."
        )
    return _mesh(sorted(jax.devices(), key=lambda device: device.process_index))


@cache
def local_mesh() -> Mesh:
    """Over this host's devices, for work that the hosts do apart."""
    return _mesh(jax.local_devices())


def _mesh(devices: Sequence[Any]) -> Mesh:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
    return Mesh(devices, (AXIS,), axis_types=(AxisType.Auto,))


def place(tree: Any, spec: PartitionSpec, mesh: Mesh) -> Any:
    """Along an axis that `spec` splits, each host gives its own stretch."""
    sharding = NamedSharding(mesh, spec)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """The kernels made within give the same bits every time, on a GPU too."""
    token = _deterministic.set(wanted)
    try:
        yield
    finally:
        _deterministic.reset(token)


def compiler_options(platform: str, training: bool) -> dict[str, Any]:
    if platform == "cpu" and training:
        # With a gradient's many small reductions, XLA's own CPU kernels beat those of its YNN library,
        # and a schedule that frees early keeps the activations in the cache.
        return _WITHOUT_YNN | {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    if platform == "cpu" and machine() == "x86_64":
        # There XLA has oneDNN's matrix kernels, which beat YNN's at attention.
        return _WITHOUT_YNN
    if platform == "gpu" and _deterministic.get():
        return {"xla_gpu_deterministic_ops": True}
    return {}


def over_devices(
    kernel: Callable[..., Any], mesh: Mesh, result: Any, training: bool = False, given: Any = (WHOLE, SPLIT)
) -> Any:
    """Compile `kernel(state, batch)`: every device gets all of the state and its share of the batch,
    unless `given` lays the arguments out otherwise.

    In `training`, the state is donated to the result.
    """

    def exact(*arguments: Any) -> Any:
        # Accelerators would otherwise round float32 products to fewer bits. bfloat16 ones are not affected.
        with jax.default_matmul_precision("highest"):
            return kernel(*arguments)

    # diffrax's loop does not pass the check of varying axes.
    mapped = jax.shard_map(exact, mesh=mesh, in_specs=given, out_specs=result, check_vma=False)
    options = compiler_options(jax.default_backend(), training)
    return jax.jit(mapped, donate_argnums=(0,) if training else (), compiler_options=options or None)
