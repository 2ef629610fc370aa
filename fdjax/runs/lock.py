"""One writer at a time in a run's folder, on this machine and in a bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fdjax.errors import UserError
from fdjax.runs.record import read_record
from fdjax.storage import mirror
from fdjax.storage.files import PARTIAL_SUFFIX, remove_partials

_LOCK = ".lock"


def check_usable(folder: Path) -> None:
    """Refuse, before any work, a folder that holds something other than a run."""
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give --out a new folder.")
    if folder.is_dir() and read_record(folder) is None:
        others = [path for path in folder.iterdir() if path.name != _LOCK and path.suffix != PARTIAL_SUFFIX]
        if others:
            raise UserError(
                f"{folder} holds files that are not a run, such as {others[0].name}. Give --out a new folder."
            )


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is writing to {folder}. Wait for it, or give --out a new folder."
        ) from None
    try:
        with mirror.sole_writer(folder):
            remove_partials(folder)
            yield
    finally:
        lock.release()
