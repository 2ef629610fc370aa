"""Arrays on disk under the digest of all that they were computed from, so that none is ever stale."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import platformdirs

from fdjax.files import atomic


def cache_root() -> Path:
    return Path(os.environ.get("FDJAX_CACHE") or platformdirs.user_cache_dir("fdjax")).expanduser()


class ArrayCache:
    """A folder of .npy files. Writers need no lock: equal keys mean equal content, and renames are atomic."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, key: str) -> bool:
        """A truncated or otherwise unreadable entry counts as absent, and is computed again."""
        try:
            self.read(key)
        except (OSError, ValueError, EOFError):
            return False
        return True

    def read(self, key: str) -> np.ndarray:
        """Memory-mapped and read-only."""
        return np.asarray(np.load(self._path(key), mmap_mode="r"))

    def write(self, key: str, chunks: Iterable[np.ndarray], length: int) -> None:
        """Store `length` rows that arrive in chunks, holding one chunk at a time."""
        written = 0
        with atomic(self._path(key)) as partial, partial.open("wb") as file:
            for chunk in chunks:
                if not file.tell():
                    header = {
                        "descr": chunk.dtype.str,
                        "fortran_order": False,
                        "shape": (length, *chunk.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(chunk.tobytes())
                written += len(chunk)
            if written != length:
                raise ValueError(f"expected {length} rows for the cache, got {written}")

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.npy"
