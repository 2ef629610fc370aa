"""Files that are either whole or absent, and the digests that name them."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from fdjax.errors import UserError

PARTIAL_SUFFIX = ".partial"
WRITER = uuid.uuid4().hex
"""This process, in the names of its partial files."""

_PARTIAL = re.compile(r"\..+\.([0-9a-f]{32})(?:-[0-9a-f]{8})?" + re.escape(PARTIAL_SUFFIX))
_LFS_POINTER = b"version https://git-lfs."
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class StorageError(UserError):
    """The disk or the network failed. That says nothing about the data, so nothing is left out for it."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path that replaces `path` only if the block finishes."""
    partial = partial_path(path)
    with room_for(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Explain a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise StorageError(
            f"There is no room to write {path}: {error.strerror}. Free some space (`fdjax cache` prunes the "
            "cache, and FDJAX_CACHE moves it), then run the same command again. Finished work is kept."
        ) from None


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{WRITER}-{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


def partial_writer(name: str) -> str | None:
    """The `WRITER` of a partial file; None for any other file."""
    match = _PARTIAL.fullmatch(name)
    return match[1] if match else None


def remove_partials(folder: Path) -> None:
    """What killed processes left half written. For a caller that alone writes in `folder`."""
    for path in folder.rglob(f".*{PARTIAL_SUFFIX}"):
        if partial_writer(path.name):
            path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def check_downloaded(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise StorageError(
                f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs install` and "
                "`git lfs pull` in the dataset's folder, or give its hub id."
            )


def read_text(path: Path) -> str:
    """Of a file that a program wrote."""
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_typed_text(path: Path) -> str:
    """Of a file that a person saved."""
    found = from_bytes(_read(path), threshold=10, cp_isolation=["utf_8", "utf_16", "cp1252"])
    if not found:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it again as UTF-8.")
    return str(found.best())


def _read(path: Path) -> bytes:
    try:
        if (content := path.read_bytes()).startswith(_LFS_POINTER):
            check_downloaded(path)
        return content
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a good copy.") from None


def digest(*parts: object) -> str:
    """A name for JSON-like values that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def is_plain(name: str) -> bool:
    """Whether a name with `/` leads to a file inside the folder that it starts from, by the direct way."""
    return not {"", ".", ".."} & set(name.split("/"))


def check_outside(path: Path, dataset: Path) -> None:
    if path.resolve().is_relative_to(dataset.resolve()):
        raise UserError(
            f"{path} is inside the dataset, which fdjax leaves as it is. Give --out another place."
        )
