"""The cache's size, and making it smaller. Only files that fdjax named are counted or removed."""

import math
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fdjax.errors import UserError
from fdjax.storage.bucket import BucketFolder
from fdjax.storage.cache_folder import (
    DOWNLOADS,
    LOCKS,
    MARK,
    MIRRORS,
    cache_bucket,
    cache_root,
    held,
    housekeeping,
    users,
)
from fdjax.storage.files import WRITER, partial_path, partial_writer
from fdjax.storage.lease import lapsed
from fdjax.storage.shared_cache import has_users, unused

_DIGEST = "[0-9a-f]{32}"
_ENTRY = re.compile(rf"[^/]+/(?:([0-9a-f]{{2}})/(?=\1))?{_DIGEST}\.(?:npy|json|safetensors)")
_OTHERS = re.compile(rf"{DOWNLOADS}/{_DIGEST}/.+|compiled/[^/]+-[0-9a-f]{{64}}-(?:cache|atime)")
_HOLD = re.compile(rf"{LOCKS}/(?:user|claim-.+)-{_DIGEST}")
_UNMARKED = ("latents", "motion", "vae", "scales", "compiled", DOWNLOADS)
"""Folders that are fdjax's by their name, as caches from before the mark have them too."""
_CLOCK_SKEW_SECONDS = 60
_ABANDONED_SECONDS = 3600


@dataclass(frozen=True)
class Share:
    files: int
    bytes: int


@dataclass(frozen=True)
class CacheUsage:
    location: str
    kinds: dict[str, Share]
    """What is there, after any pruning."""
    removed: Share
    in_use: Share
    """Past the limits, but kept for a command that is running."""


class _Entry(NamedTuple):
    name: str
    """From the cache's root."""
    bytes: int
    used: float


def prune_cache(
    *, older_than_days: float | None = None, max_gb: float | None = None, dry_run: bool = False
) -> tuple[CacheUsage, ...]:
    """Remove what has been unused for that long, then the least recently used until the rest fits.

    Without a limit, this only measures. A cache in a bucket has two places, and the limits hold for each.
    """
    for flag, limit in (("--older-than", older_than_days), ("--max-gb", max_gb)):
        if limit is not None and not 0 <= limit < math.inf:
            raise UserError(f"{flag} is {limit}. Give a number from 0 up.")
    limits = _Limits(
        -math.inf if older_than_days is None else time.time() - older_than_days * 86400,
        math.inf if max_gb is None else max_gb * 1e9,
        dry_run or (older_than_days is None and max_gb is None),
    )
    location = cache_bucket()
    shared = [_prune_bucket(BucketFolder.at(location), limits)] if location else []
    return (*shared, _prune_folder(cache_root(), limits))


@dataclass(frozen=True)
class _Limits:
    used_since: float
    max_bytes: float
    dry_run: bool

    def apply(self, location: str, entries: Sequence[_Entry], remove: Callable[[_Entry], bool]) -> CacheUsage:
        """`remove` gives False for an entry that is in use."""
        total = sum(entry.bytes for entry in entries)
        removed: set[_Entry] = set()
        in_use = []
        for entry in sorted(entries, key=lambda entry: entry.used):
            if entry.used >= self.used_since and total <= self.max_bytes:
                break
            total -= entry.bytes
            if remove(entry):
                removed.add(entry)
            else:
                in_use.append(entry)
        kinds: dict[str, list[_Entry]] = {}
        for entry in sorted(set(entries) - removed):
            kinds.setdefault(entry.name.partition("/")[0], []).append(entry)
        shares = {kind: _share(members) for kind, members in kinds.items()}
        return CacheUsage(location, shares, _share(removed), _share(in_use))


def _prune_folder(root: Path, limits: _Limits) -> CacheUsage:
    if not root.is_dir():
        return CacheUsage(str(root), {}, Share(0, 0), Share(0, 0))
    files = list(_own_folders(root))
    entries = [entry for entry in files if _ENTRY.fullmatch(entry.name) or _OTHERS.fullmatch(entry.name)]
    entries += _mirrors(root)
    # After the files: a process that has used one by now is then among the users.
    living = users(root) if os.access(root / LOCKS, os.W_OK) or not limits.dry_run else {}
    others = [began for writer, began in living.items() if writer != WRITER]
    horizon = min(others, default=math.inf) - _CLOCK_SKEW_SECONDS
    if limits.dry_run:
        return limits.apply(str(root), entries, lambda entry: entry.used < horizon)
    _remove_abandoned(root, files, living)
    with housekeeping(root):
        return limits.apply(str(root), entries, lambda entry: entry.used < horizon and _remove(root, entry))


def _own_folders(root: Path) -> Iterator[_Entry]:
    for folder in root.glob("*"):
        if folder.name in _UNMARKED or os.path.lexists(folder / MARK):
            yield from _files(folder, folder.name)


def _files(folder: Path | str, name: str) -> Iterator[_Entry]:
    """Follows no link in the folder. What another process removes meanwhile is skipped."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as found:
        for item in found:
            if item.is_dir(follow_symlinks=False):
                yield from _files(item.path, f"{name}/{item.name}")
            elif item.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    yield _Entry(f"{name}/{item.name}", item.stat().st_size, item.stat().st_mtime)


def _mirrors(root: Path) -> Iterator[_Entry]:
    """A run's mirror goes whole or not at all."""
    for folder in (root / MIRRORS).glob("*/"):
        if re.fullmatch(_DIGEST, folder.name):
            size = sum(entry.bytes for entry in _files(folder, ""))
            yield _Entry(f"{MIRRORS}/{folder.name}", size, folder.stat().st_mtime)


def _remove(root: Path, entry: _Entry) -> bool:
    """Unless it was used since it was measured. Set aside, it cannot be used between the look and the end."""
    path = root / entry.name
    aside = partial_path(path)
    with suppress(FileNotFoundError):
        path.rename(aside)
        if aside.stat().st_mtime != entry.used:
            aside.rename(path)
            return False
        if aside.is_dir():
            shutil.rmtree(aside)
        else:
            aside.unlink()
    return True


def _remove_abandoned(root: Path, files: Sequence[_Entry], living: dict[str, int]) -> None:
    """Partial files of writers that never were among the users, and the claims of the killed."""
    for entry in files:
        writer = partial_writer(entry.name.rpartition("/")[2])
        if writer and writer not in living and entry.used < time.time() - _ABANDONED_SECONDS:
            (root / entry.name).unlink(missing_ok=True)
    for path in (root / LOCKS).glob("claim-*"):
        if _HOLD.fullmatch(f"{LOCKS}/{path.name}"):
            with held(path):
                pass


def _prune_bucket(bucket: BucketFolder, limits: _Limits) -> CacheUsage:
    """A bucket records no reading, so age counts from the writing, and any user may need any entry."""
    files = bucket.files()
    entries = [
        _Entry(name, blob.size, blob.written)
        for name, blob in files.items()
        if _ENTRY.fullmatch(name) and f"{name.partition('/')[0]}/{MARK}" in files
    ]
    if limits.dry_run:
        idle = not has_users(bucket)
        return limits.apply(str(bucket), entries, lambda _: idle)
    doomed = [name for name, blob in files.items() if _HOLD.fullmatch(name) and lapsed(blob)]
    with unused(bucket) as idle:

        def remove(entry: _Entry) -> bool:
            if idle:
                doomed.append(entry.name)
            return idle

        usage = limits.apply(str(bucket), entries, remove)
        bucket.delete_all({name: files[name] for name in doomed})
    return usage


def _share(entries: Iterable[_Entry]) -> Share:
    sizes = [entry.bytes for entry in entries]
    return Share(len(sizes), sum(sizes))
