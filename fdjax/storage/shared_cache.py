"""The bucket behind a cache: FDJAX_CACHE=gs://..."""

import atexit
import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fdjax.storage.bucket import BucketFolder
from fdjax.storage.cache_folder import LOCKS, MARK
from fdjax.storage.files import WRITER
from fdjax.storage.lease import lapsed, leased

_USER, _PRUNING = f"{LOCKS}/user-", f"{LOCKS}/pruning"
_RELIST_SECONDS = 10.0

_entered: dict[BucketFolder, ExitStack] = {}
_entering = threading.Lock()


class SharedEntries:
    """The bucket's side of one folder of entries, which are named by their local paths."""

    def __init__(self, location: str, kind: str) -> None:
        self.bucket, self._kind = BucketFolder.at(location), kind
        self._names: set[str] = set()
        self._relist_at = -math.inf
        _enter(self.bucket)

    def has(self, path: Path) -> bool:
        """From a listing, which a miss renews now and then: asking for each entry would take hours."""
        if _name(path) not in self._names and (began := time.monotonic()) > self._relist_at:
            self._names |= self.bucket.files(f"{self._kind}/").keys()
            self._relist_at = began + max(_RELIST_SECONDS, 10 * (time.monotonic() - began))
        return _name(path) in self._names

    def look_up(self, path: Path) -> None:
        """Bring `has` up to date for one entry."""
        if self.bucket.find(_name(path)):
            self._names.add(_name(path))

    def download(self, path: Path) -> None:
        self.bucket.download(_name(path), path)
        (path.parents[1] / MARK).touch()

    def upload(self, path: Path) -> None:
        if (mark := f"{self._kind}/{MARK}") not in self._names:
            self.bucket.write_empty(mark, 0)
            self._names.add(mark)
        self.bucket.upload(_name(path), path)
        self._names.add(_name(path))


def has_users(bucket: BucketFolder) -> bool:
    """Other than this process."""
    return any(name != _USER + WRITER and not lapsed(blob) for name, blob in bucket.files(_USER).items())


@contextmanager
def unused(bucket: BucketFolder) -> Iterator[bool]:
    """Whether no other process uses the cache. If so, none starts to until the block ends."""
    with leased(bucket, _PRUNING) as lease:
        yield lease is not None and not has_users(bucket)


@atexit.register
def leave_buckets() -> None:
    while _entered:
        _entered.popitem()[1].close()


def _enter(bucket: BucketFolder) -> None:
    """Each side first says that it is there and then looks for the other, so one of them always gives way."""
    with _entering:
        if bucket not in _entered:
            with ExitStack() as stack:
                stack.enter_context(leased(bucket, _USER + WRITER))
                while (pruning := bucket.find(_PRUNING)) and not lapsed(pruning):
                    time.sleep(1)
                _entered[bucket] = stack.pop_all()


def _name(path: Path) -> str:
    return "/".join(path.parts[-3:])
