"""Files on the robot: numbered so that none replaces another, and either whole or absent."""

import os
import tempfile
from pathlib import Path

from ..errors import UserError


def check_writable(records: Path) -> None:
    try:
        records.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=records).close()
    except OSError as error:
        raise UserError(
            f"Cannot write logs and alarms to {records}: {error.strerror}. Make it writable, or name another "
            "folder as `records`."
        ) from None


def numbered(folder: Path, suffix: str) -> dict[int, Path]:
    paths = (path for path in folder.glob(f"*{suffix}") if path.stem.isdecimal())
    return dict(sorted((int(path.stem), path) for path in paths))


def claim_next(folder: Path, suffix: str) -> Path:
    """A new, empty file, whose number no other process can have."""
    folder.mkdir(parents=True, exist_ok=True)
    number = max(numbered(folder, suffix), default=0)
    while True:
        number += 1
        path = folder / f"{number:04d}{suffix}"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path


def replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
