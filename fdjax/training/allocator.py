"""glibc's allocator, set for steps that run on the CPU."""

import ctypes
import platform
from importlib.util import find_spec

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """XLA allocates a step's scratch space anew each time, and faulting it in takes a tenth of the step.

    This holds for the whole process, so it is for programs to call, before JAX starts its threads.
    """
    if platform.libc_ver()[0] != "glibc" or find_spec("jax_plugins") or find_spec("libtpu"):
        return
    # Only the main arena can keep a block of over 64 MB.
    for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(option, value)
