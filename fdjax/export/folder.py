"""Putting a finished bundle in its place, with all that the robot wrote into the last one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fdjax.errors import UserError
from fdjax.runtime.bundle.folder import MANIFEST, RECORDS, read_manifest, sha256
from fdjax.storage.files import PARTIAL_SUFFIX


def check_replaceable(out: Path) -> dict[str, str]:
    """Refuse all but a new folder, an empty one or a bundle. Gives the digest of each exported file."""
    if not out.exists() and _previous(out).is_dir():
        # An export was killed between its two renames.
        _previous(out).rename(out)
    if out.is_file():
        raise UserError(f"{out} is a file. Give --out a new folder.")
    if not out.exists() or not any(out.iterdir()):
        return {}
    try:
        return dict(read_manifest(out)["files"])
    except (UserError, KeyError, TypeError, ValueError):
        keep = f", and copy {out / RECORDS} into it" if (out / RECORDS).is_dir() else ""
        raise UserError(
            f"{out} is not empty, and is not a bundle that fdjax can replace. Give --out a new folder{keep}."
        ) from None


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Give a temporary folder that becomes `out` only if the block finishes."""
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    partial.mkdir(parents=True)
    try:
        yield partial
        exported = check_replaceable(out)
        for entry in out.iterdir() if out.exists() else ():
            if entry.name != MANIFEST:
                _keep_users(entry, partial / entry.name, entry.name, exported)
        _flush(partial)
        shutil.rmtree(_previous(out), ignore_errors=True)
        if out.exists():
            out.rename(_previous(out))
        partial.rename(out)
        shutil.rmtree(_previous(out), ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        if not out.exists() and _previous(out).is_dir():
            _previous(out).rename(out)


def _keep_users(source: Path, target: Path, name: str, exported: dict[str, str]) -> None:
    """All that no export wrote. Code that was edited is kept beside its replacement."""
    if source.is_dir() and any(each.startswith(f"{name}/") for each in exported):
        for entry in source.iterdir():
            if entry.name != "__pycache__":
                _keep_users(entry, target / entry.name, f"{name}/{entry.name}", exported)
    elif name not in exported:
        _carry(source, target)
    elif source.suffix != ".safetensors" and (edited := sha256(source)) != exported[name]:
        kept = f"{source.name}.edited-{edited[:8]}"
        if not source.with_name(kept).exists():
            _carry(source, target.with_name(kept))


def _carry(source: Path, target: Path) -> None:
    if target.exists():
        raise UserError(f"{source} is not the bundle's, and the new bundle needs that name. Move it away.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _flush(folder: Path) -> None:
    """The copies must be on the disk before the originals go."""
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink() and os.access(path, os.W_OK):
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _previous(out: Path) -> Path:
    return out.with_name(f".{out.name}.replaced-by-fdjax")
