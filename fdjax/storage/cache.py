"""Files under the digest of all that they were computed from, so that none is ever stale.

Writers need no lock: equal keys mean equal content, and a file appears whole or not at all.
"""

import io
import json
import math
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from fdjax.storage.bucket import in_parallel
from fdjax.storage.cache_folder import LOCKS, MARK, cache_bucket, cache_root, enter_cache, held, use
from fdjax.storage.files import StorageError, atomic
from fdjax.storage.lease import leased
from fdjax.storage.shared_cache import SharedEntries


class FileCache:
    """A folder of entries. One directly in `cache_root()` is backed by the cache's bucket, if any."""

    def __init__(self, folder: Path, suffix: str) -> None:
        self.folder, self._suffix = folder, suffix
        self._shared: SharedEntries | None = None
        if folder.parent == cache_root():
            enter_cache()
            if location := cache_bucket():
                self._shared = SharedEntries(location, folder.name)

    def __contains__(self, key: str) -> bool:
        """Downloads nothing. A damaged entry counts as absent, and is computed again."""
        path = self._path(key)
        here = use(path) and self._is_whole(path)
        if self._shared is None:
            return here
        if here and not self._shared.has(path):
            self._shared.upload(path)
        return here or self._shared.has(path)

    def fetch(self, key: str) -> Path:
        """An entry's file on this machine."""
        path = self._path(key)
        present = use(path)
        if self._shared and not (present and self._is_whole(path)):
            self._shared.download(path)
        return path

    def prefetch(self, keys: Iterable[str]) -> None:
        """Download those that the bucket has, several at a time."""
        if self._shared:
            list(in_parallel(self.fetch, [key for key in keys if key in self]))

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """Give a path to write the entry to. It counts once the block finishes."""
        path = self._path(key)
        with atomic(path) as partial:
            if not (self.folder / MARK).exists():
                (self.folder / MARK).touch()
            yield partial
        if self._shared:
            self._shared.upload(path)

    @contextmanager
    def claim(self, key: str) -> Iterator[bool]:
        """Whether it falls to this process to compute the entry: it is absent, and no other is at it.

        Never waits. The claim ends with the block, or with the process (in a bucket, a minute after it).
        """
        name = f"claim-{self.folder.name}-{key}"
        with ExitStack() as stack:
            mine = key not in self and stack.enter_context(held(enter_cache() / LOCKS / name))
            if mine and self._shared:
                mine = stack.enter_context(leased(self._shared.bucket, f"{LOCKS}/{name}")) is not None
                self._shared.look_up(self._path(key))
            yield mine and key not in self

    def _is_whole(self, path: Path) -> bool:
        return True

    def _path(self, key: str) -> Path:
        return self.folder.joinpath(key[:2], key + self._suffix)


class JsonCache(FileCache):
    """For small values."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, ".json")

    def get(self, key: str) -> Any:
        """None if it is absent."""
        return json.loads(self.fetch(key).read_bytes()) if key in self else None

    def put(self, key: str, value: object) -> None:
        with self.writing(key) as partial:
            partial.write_text(json.dumps(value), encoding="utf-8")

    def _is_whole(self, path: Path) -> bool:
        with suppress(OSError, ValueError):
            json.loads(path.read_bytes())
            return True
        return False


class ArrayCache(FileCache):
    """.npy files."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, ".npy")

    def read(self, key: str) -> np.ndarray:
        """Memory-mapped and read-only."""
        try:
            with self.fetch(key).open("rb", buffering=0) as file:
                shape, dtype, start = _layout(file)
                return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), start)
        except (FileNotFoundError, ValueError):
            raise StorageError(
                f"{self._path(key)} was deleted or damaged while in use. Run the same command again."
            ) from None

    def write(self, key: str, chunks: Iterable[np.ndarray], length: int) -> None:
        with self.appending(key, length) as append:
            for chunk in chunks:
                append(chunk)

    @contextmanager
    def appending(self, key: str, length: int) -> Iterator[Callable[[np.ndarray], None]]:
        """Store `length` rows that arrive in chunks, holding one chunk at a time."""
        written = 0
        with self.writing(key) as partial, partial.open("wb") as file:

            def append(chunk: np.ndarray) -> None:
                nonlocal written
                if not file.tell():
                    header = {
                        "descr": chunk.dtype.str,
                        "fortran_order": False,
                        "shape": (length, *chunk.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(np.ascontiguousarray(chunk).data)
                written += len(chunk)

            yield append
            if written != length:
                raise ValueError(f"expected {length} rows for the cache, got {written}")

    def _is_whole(self, path: Path) -> bool:
        with suppress(OSError, ValueError), path.open("rb", buffering=0) as file:
            _layout(file)
            return True
        return False


def _layout(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype, int]:
    """The shape and type of a .npy file's array, and where it starts. Refuses a file of another size."""
    opening = file.read(10)
    shape, dtype, start = _parsed(opening + file.read(int.from_bytes(opening[8:], "little")))
    if os.fstat(file.fileno()).st_size != start + math.prod(shape) * dtype.itemsize:
        raise ValueError("the file is not as long as its header says")
    return shape, dtype, start


@lru_cache(maxsize=4096)
def _parsed(header: bytes) -> tuple[tuple[int, ...], np.dtype, int]:
    """NumPy takes far longer to parse a header than to read it, and few headers differ."""
    file = io.BytesIO(header)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape, dtype, len(header)
