"""Results that people edit. One is replaced only while it is as fdjax wrote it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fdjax.errors import UserError
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import atomic, file_digest


def check_unedited(path: Path) -> None:
    """The cache knows what was written. Once it has forgotten a file, that file stays."""
    if path.exists() and not (
        path.is_file() and (not path.stat().st_size or file_digest(path) in _written())
    ):
        raise UserError(
            f"{path} exists, and would be lost: fdjax did not write it, or it has been edited. Move it, or "
            "give --out another name."
        )


@contextmanager
def replacing_result(path: Path) -> Iterator[Path]:
    with atomic(path) as partial:
        yield partial
        _written().put(file_digest(partial), True)
        check_unedited(path)


def _written() -> JsonCache:
    return JsonCache(cache_root() / "results")
