"""The cache's folder on this machine, and the processes that are using it.

A process holds a lock on a file of its own there for as long as it lives. Pruning thereby knows what is in
use, and the next process knows whose partial files will never be finished.
"""

import atexit
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fdjax.errors import UserError
from fdjax.storage.files import PARTIAL_SUFFIX, WRITER, StorageError, partial_writer, room_for

DOWNLOADS, MIRRORS, LOCKS = "downloads", "mirrors", "locks"
MARK = ".fdjax"
"""In each folder of entries. Pruning leaves other folders alone."""

_USER = re.compile(r"user-([0-9a-f]{32})-([0-9]+)")
_entered: set[Path] = set()
_used: set[str] = set()
_entering = threading.Lock()
_until_exit = ExitStack()
atexit.register(_until_exit.close)


def cache_bucket() -> str | None:
    """The gs:// folder behind the cache, if FDJAX_CACHE names one."""
    named = os.environ.get("FDJAX_CACHE", "")
    if "://" in named and not named.startswith("gs://"):
        raise UserError(f"FDJAX_CACHE is {named}. Set it to a folder, or to gs://BUCKET/FOLDER.")
    return named if named.startswith("gs://") else None


def cache_root() -> Path:
    """Always on this machine: a cache in a bucket has its local copies in the default folder."""
    named = None if cache_bucket() else os.environ.get("FDJAX_CACHE")
    return Path(named or platformdirs.user_cache_dir("fdjax")).expanduser()


def enter_cache() -> Path:
    """The cache's root, with this process known as a user of it until it exits."""
    root = cache_root()
    with _entering:
        if root not in _entered:
            _entered.add(root)
            # A cache that is read-only or full can still be read.
            with suppress(OSError, StorageError):
                with housekeeping(root):
                    _until_exit.enter_context(held(root / LOCKS / f"user-{WRITER}-{int(time.time())}"))
                users(root)
    return root


def use(path: Path) -> bool:
    """Whether a file of the cache is there. If so, no pruning takes it while this process lives."""
    if str(path) in _used:
        if path.exists():
            return True
        # Pruning sets a file aside before its last look, and puts it back if it has just been used.
        with housekeeping(cache_root()):
            return path.exists()
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    except OSError:
        return path.exists()
    _used.add(str(path))
    return True


@contextmanager
def held(path: Path) -> Iterator[bool]:
    """Try for a lock, without waiting. It ends with the block or with this process."""
    lock = FileLock(path, blocking=False, thread_local=False)
    try:
        with room_for(path):
            lock.acquire()
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


def housekeeping(root: Path) -> FileLock:
    """Held to join or to count the users, and to remove a file."""
    return FileLock(root / LOCKS / "housekeeping")


def users(root: Path) -> dict[str, int]:
    """By `WRITER`, when each living process began to use the cache. Clears up after the killed."""
    living: dict[str, int] = {}
    dead: dict[str, Path] = {}
    with housekeeping(root):
        for path in (root / LOCKS).iterdir():
            if match := _USER.fullmatch(path.name):
                try:
                    with FileLock(path, blocking=False):
                        dead[match[1]] = path
                except (Timeout, PermissionError):
                    living[match[1]] = int(match[2])
    if dead:
        for path in root.rglob(f".*{PARTIAL_SUFFIX}"):
            if partial_writer(path.name) in dead:
                path.unlink(missing_ok=True)
        for path in dead.values():
            path.unlink(missing_ok=True)
    return living
