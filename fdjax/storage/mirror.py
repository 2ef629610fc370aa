"""Runs in a bucket, each worked on through a folder on this machine.

A local run is its own mirror, so callers need not tell the two apart.
"""

import json
import logging
import shutil
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from fdjax.errors import UserError
from fdjax.storage import lease as leases
from fdjax.storage.bucket import BucketFolder, in_bucket
from fdjax.storage.cache_folder import MIRRORS, enter_cache, use
from fdjax.storage.files import atomic, digest, read_json, room_for, write_text
from fdjax.storage.lease import Lease, lapsed, leased

_log = logging.getLogger(__name__)

_LEDGER = "ledger.json"
"""Beside a mirror: each file's generation there, and its time and size here, when they last agreed."""

_RECORD, _DETECTOR, _WRITER_LOCK = "run.json", "detector.safetensors", ".lock"
_NOT_PUSHED = ("checkpoints/", "sample/")
_NOT_PULLED = (*_NOT_PUSHED, "logs/")


@dataclass(frozen=True)
class _Mirror:
    folder: Path
    bucket: BucketFolder

    def name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def guard(self) -> None:
        """Stops a write by a process that has lost the run's lock."""
        if lease := _leases.get(self.folder):
            lease.confirm()

    @contextmanager
    def ledger(self) -> Iterator[dict[str, list[int]]]:
        path = self.folder.parents[1] / _LEDGER
        with FileLock(path.with_suffix(".lock")):
            entries = read_json(path) if path.is_file() else {}
            try:
                yield entries
            finally:
                write_text(path, json.dumps(entries))


_mirrors: dict[Path, _Mirror] = {}
_leases: dict[Path, Lease] = {}
"""By mirror. A lost one stays after its block, and stops late writes until the lock is taken again."""


def local_folder(location: str | Path) -> Path:
    """A path as it is; for gs://, a folder brought up to date with the bucket. Files not yet pushed stay."""
    if not in_bucket(location):
        return Path(location)
    bucket = BucketFolder.at(location)
    home = enter_cache().resolve() / MIRRORS / digest(str(bucket))
    use(home)
    mirror = _Mirror(home / "files" / Path(bucket.bucket, bucket.prefix).name, bucket)
    _mirrors[mirror.folder] = mirror
    with mirror.ledger() as ledger:
        _pull(mirror, ledger)
    return mirror.folder


def location_of(path: Path) -> str:
    """How the user knows a path: in a mirror, by its gs:// address."""
    mirror = _mirror_of(path)
    return f"{mirror.bucket}/{mirror.name(path)}".removesuffix("/.") if mirror else str(path)


def push(path: Path) -> None:
    """Upload a mirror's file, or what changed in a folder of it, in the order in which it was written.

    The record goes first, as it makes the folder a run, and the detector last, as it marks the run finished.
    Nothing is deleted.
    """
    if (mirror := _mirror_of(path)) is None:
        return
    with mirror.ledger() as ledger:
        files = {mirror.name(file): file for file in (path, *path.rglob("*")) if file.is_file()}
        marks = {name: _mark(file) for name, file in files.items() if _travels(name, _NOT_PUSHED)}
        for name in sorted(marks, key=lambda name: (name != _RECORD, name == _DETECTOR, marks[name])):
            if ledger.get(name, [])[1:] != marks[name]:
                ledger[name] = [
                    mirror.bucket.upload(name, files[name], mirror.guard).generation,
                    *marks[name],
                ]


def push_whole(folder: Path) -> None:
    """Upload a mirror's folder as one archive, which replaces the last in one step. For checkpoints."""
    if (mirror := _mirror_of(folder)) is None:
        return
    path = folder.with_name(f"{folder.name}.tar")
    with atomic(path) as partial, tarfile.open(partial, "w") as archive:
        archive.add(folder, ".")
    try:
        mirror.bucket.upload(mirror.name(path), path, mirror.guard)
    finally:
        path.unlink()


def pull_whole(folder: Path) -> None:
    """Replace a mirror's folder by what `push_whole` last stored, which may be nothing."""
    if (mirror := _mirror_of(folder)) is None:
        return
    shutil.rmtree(folder, ignore_errors=True)
    if not mirror.bucket.find(name := f"{mirror.name(folder)}.tar"):
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with room_for(folder), TemporaryDirectory(dir=folder.parent) as scratch:
        path, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
        mirror.bucket.download(name, path)
        with tarfile.open(path) as archive:
            archive.extractall(unpacked, filter="data")
        unpacked.rename(folder)


def remove(folder: Path) -> None:
    """Delete a folder of a run, in the bucket too."""
    shutil.rmtree(folder, ignore_errors=True)
    if mirror := _mirror_of(folder):
        mirror.bucket.delete_all(mirror.bucket.files(f"{mirror.name(folder)}/"), mirror.guard)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other machines from writing to the same run. Outwaits the lock of one that was killed.

    If the lock is lost, each later upload or delete raises a `StorageError`, and so does the block's end.
    """
    if (mirror := _mirror_of(folder)) is None:
        yield
        return
    with ExitStack() as stack:
        lease = stack.enter_context(leased(mirror.bucket, _WRITER_LOCK))
        if lease is None:
            _outwait(mirror.bucket)
            lease = stack.enter_context(leased(mirror.bucket, _WRITER_LOCK))
        if lease is None:
            raise UserError(
                f"Another process is writing to {mirror.bucket}. Wait for it to end, or use another run."
            )
        _leases[mirror.folder] = lease
        try:
            with mirror.ledger() as ledger:
                _pull(mirror, ledger, writing=True)
            yield
            lease.confirm()
        finally:
            if not lease.loss() and _leases.get(mirror.folder) is lease:
                del _leases[mirror.folder]


def _outwait(bucket: BucketFolder) -> None:
    """Until the run's lock is renewed, released or has lapsed."""
    _log.info("%s is locked. Waiting up to a minute to see whether its process lives.", bucket)
    first = bucket.find(_WRITER_LOCK)
    while first and not lapsed(first) and bucket.find(_WRITER_LOCK) == first:
        time.sleep(leases.LEASE_SECONDS / 30)


def _pull(mirror: _Mirror, ledger: dict[str, list[int]], writing: bool = False) -> None:
    present = {name: blob for name, blob in mirror.bucket.files().items() if _travels(name, ())}
    if present and _RECORD not in present:
        raise UserError(
            f"{mirror.bucket} holds files that are not a run, such as {min(present)}. Check the path; "
            "a new run needs a new folder."
        )
    if not present and (ledger or writing):
        # The run was deleted, or never arrived. What is left of it here must not pass for part of the next.
        for path in mirror.folder.glob("[!.]*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        ledger.clear()
    stored = {name: blob for name, blob in present.items() if _travels(name, _NOT_PULLED)}
    for name in [name for name in ledger if name not in stored and _travels(name, _NOT_PULLED)]:
        (mirror.folder / name).unlink(missing_ok=True)
        del ledger[name]
    for name, blob in sorted(stored.items(), key=lambda item: item[1].written):
        path = mirror.folder / name
        if not path.is_file() or ledger.get(name, [])[:1] != [blob.generation]:
            mirror.bucket.download(name, path)
            ledger[name] = [blob.generation, *_mark(path)]


def _mirror_of(path: Path) -> _Mirror | None:
    return next((_mirrors[folder] for folder in (path, *path.parents) if folder in _mirrors), None)


def _travels(name: str, but: tuple[str, ...]) -> bool:
    """Locks and partial files, whose names start with a dot, never do."""
    return not name.startswith(but) and "/." not in f"/{name}"


def _mark(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_mtime_ns, status.st_size]
