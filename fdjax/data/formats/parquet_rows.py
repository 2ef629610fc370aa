"""One episode's rows out of a parquet file that may hold thousands, decoding each part of the file once."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from jaxtyping import Int

from fdjax.data.formats.columns import whole_numbers
from fdjax.errors import EpisodeError
from fdjax.storage.files import check_downloaded

_KEPT_BYTES = 200_000_000
# However large they are, the columns of one episode must not push each other out.
_FEWEST_KEPT, _MOST_KEPT = 8, 512


class _Recent:
    """The values used last, within a budget for their `nbytes`."""

    def __init__(self) -> None:
        self._items: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: object, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._items:
                value = make()
                self._items[key] = value, value.nbytes
                self._bytes += value.nbytes
            self._items.move_to_end(key)
            while len(self._items) > (_FEWEST_KEPT if self._bytes > _KEPT_BYTES else _MOST_KEPT):
                self._bytes -= self._items.popitem(last=False)[1][1]
            return self._items[key][0]


_recent = _Recent()


@dataclass(frozen=True, eq=False)
class RowFile:
    path: Path
    footer: pq.FileMetaData
    columns: list[str]
    edges: Int[np.ndarray, "group+1"]
    """The first row of each row group."""
    episodes: dict[int, Int[np.ndarray, "row"]] | None
    """The rows of each episode; None if the file has no `episode_index`."""

    @property
    def nbytes(self) -> int:
        return 8 * (self.footer.num_rows + self.footer.serialized_size)

    def read(self, column: str, rows: Int[np.ndarray, "row"]) -> pa.ChunkedArray:
        """`rows` ascend."""
        if column not in self.columns:
            raise EpisodeError(f"{self.path} has no column {column!r}; it has {', '.join(self.columns)}")
        groups = np.searchsorted(self.edges, rows, side="right") - 1
        chunks = []
        for group in np.unique(groups).tolist():
            own, values = rows[groups == group] - self.edges[group], self._group(column, group)
            adjacent = own[-1] - own[0] + 1 == len(own)
            chunks += (values.slice(own[0], len(own)) if adjacent else values.take(own)).chunks
        return pa.chunked_array(chunks)

    def _group(self, column: str, group: int) -> pa.ChunkedArray:
        def decode() -> pa.ChunkedArray:
            with _opened(self.path, self.footer) as file:
                return file.read_row_group(group, [column], use_threads=False)[column]

        return _recent.get((self, column, group), decode)


def open_rows(path: Path) -> RowFile:
    if not path.is_file():
        raise EpisodeError(f"{path} is missing")
    status = path.stat()
    return _recent.get((path, status.st_ino, status.st_size, status.st_ctime_ns), lambda: _index(path))


def _index(path: Path) -> RowFile:
    with _opened(path) as file:
        footer, columns, episodes = file.metadata, file.schema_arrow.names, None
        if "episode_index" in columns:
            stored = file.read(["episode_index"], use_threads=False)["episode_index"]
            owners = whole_numbers(stored, f"episode_index in {path}")
            order = np.argsort(owners, kind="stable")
            ids, firsts = np.unique(owners[order], return_index=True)
            episodes = dict(zip(ids.tolist(), np.split(order, firsts)[1:], strict=True))
    sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    return RowFile(path, footer, columns, np.cumsum([0, *sizes]), episodes)


@contextmanager
def _opened(path: Path, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, metadata=footer) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        check_downloaded(path)
        raise EpisodeError(f"{path} cannot be read as parquet ({str(error).splitlines()[0]})") from None
