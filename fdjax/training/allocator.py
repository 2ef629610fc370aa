"""glibc's allocator, set for steps that run on the CPU."""

import ctypes
import platform
from importlib.util import find_spec
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_USUAL_MMAP_MAX = 65536
# Small allocations can split a kept block, and the next step then takes a second one. This bounds the waste.
_LARGEST_KEPT = 256 * 2**20

_keeping = False


def keep_freed_memory() -> None:
    """XLA allocates a step's scratch space anew each time, and faulting it in takes a tenth of the step.

    This holds for the whole process, so it is for programs to call, before JAX starts its threads.
    """
    global _keeping
    if platform.libc_ver()[0] != "glibc" or find_spec("jax_plugins") or find_spec("libtpu"):
        return
    libc = ctypes.CDLL(None)
    # Older versions refuse so high a threshold.
    if _keeping := bool(libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)):
        # Only the main arena can keep a block of over 64 MB.
        libc.mallopt(_M_ARENA_MAX, 1)
        keep_scratch(None)


def keep_scratch(program: Any) -> None:
    """Lifts the bound on kept blocks if a compiled step needs larger ones, until it is called with None.

    A large model spends over a quarter of its step faulting them in.
    """
    if _keeping:
        libc = ctypes.CDLL(None)
        large = program is not None and program.memory_analysis().temp_size_in_bytes > _LARGEST_KEPT
        libc.mallopt(_M_MMAP_MAX, 0 if large else _USUAL_MMAP_MAX)
        libc.mallopt(_M_TRIM_THRESHOLD, -1 if large else 2 * _LARGEST_KEPT)


def return_freed_memory() -> None:
    """The compiler leaves many small holes, which a step's large blocks cannot use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
