"""One data axis over all devices, and the defaults that depend on what those devices are."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from platform import machine
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fdjax.config.compute import Precision
from fdjax.errors import UserError
from fdjax.storage.cache_folder import cache_root

AXIS = "data"
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(AXIS)
STACKED = PartitionSpec(None, AXIS)
"""Several batches, each of them split."""

_YNN = "xla_cpu_experimental_ynn_fusion_type"
_deterministic = ContextVar("deterministic", default=False)


def default_batch() -> int:
    return 16 if jax.default_backend() == "cpu" else 256


def default_precision() -> Precision:
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def auto_precision() -> str:
    """What `compute.precision` is by default."""
    return "mixed" if jax.default_backend() == "cpu" else "bfloat16"


def cpu_has_bfloat16() -> bool:
    return jax.default_backend() == "cpu" and "avx512_bf16" in _cpu_flags()


@cache
def _cpu_flags() -> frozenset[str]:
    """Only Linux lists them."""
    listing = Path("/proc/cpuinfo")
    return frozenset(listing.read_text().split() if listing.is_file() else ())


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
    if jax.process_count() > 1:
        # Only host 0 writes that cache, and a host that loads a program while another compiles it hangs in
        # the first collective.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    elif jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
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
    if platform != "cpu":
        return {"xla_gpu_deterministic_ops": True} if platform == "gpu" and _deterministic.get() else {}
    # LLVM's higher levels cost time and memory to compile, and these kernels run no faster for them.
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if training:
        # With a gradient's many small reductions, XLA's own CPU kernels beat those of its YNN library,
        # and a schedule that frees early keeps the activations in the cache.
        options[_YNN] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    if machine() == "x86_64" and "avx512f" not in _cpu_flags():
        # With AVX2, XLA's oneDNN kernels beat YNN's. With AVX-512 they do not, and only YNN has bfloat16.
        options[_YNN] = ""
    return options


def over_devices(
    kernel: Callable[..., Any],
    mesh: Mesh,
    result: Any,
    training: bool = False,
    donate: bool = False,
    given: Any = (WHOLE, SPLIT),
) -> Any:
    """Compile `kernel(state, batch)`: every device gets all of the state and its share of the batch,
    unless `given` lays the arguments out otherwise.

    With `donate`, the result takes the place of the state.
    """

    def exact(*arguments: Any) -> Any:
        # Accelerators would otherwise round float32 products to fewer bits. bfloat16 ones are not affected.
        with jax.default_matmul_precision("highest"):
            return kernel(*arguments)

    # diffrax's loop does not pass the check of varying axes.
    mapped = jax.shard_map(exact, mesh=mesh, in_specs=given, out_specs=result, check_vma=False)
    options = compiler_options(jax.default_backend(), training)
    return jax.jit(mapped, donate_argnums=(0,) if donate else (), compiler_options=options or None)
