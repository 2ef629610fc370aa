"""Recorded vectors, as the side files that fdjax reads with a dataset."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError

if TYPE_CHECKING:
    from jaxtyping import Float

_FOLDER = "features"


def save_features(
    dataset: str | Path,
    out: str | Path,
    name: str,
    episodes: Iterable[tuple[int, Float[np.ndarray, "_frame feature"]]],
) -> Path:
    """Write OUT/features/NAME, whole or not at all, from each episode's id and vectors.

    A new `out` links to the rest of `dataset`, and so serves as that dataset. The dataset itself changes only
    if it is given as `out`. Nothing is replaced.
    """
    source, folder = Path(dataset).resolve(), Path(out).resolve()
    target = _checked_target(source, folder, name)
    if not (folder / "meta").exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        for path in (*source.glob("[!.]*"), *source.glob(f"{_FOLDER}/[!.]*")):
            if path != source / _FOLDER:
                (folder / path.relative_to(source)).symlink_to(path, path.is_dir())
    target.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        partial = Path(scratch, name)
        partial.mkdir()
        for index, vectors in episodes:
            np.save(partial / f"episode_{index:06d}.npy", np.asarray(vectors, np.float32))
        partial.rename(target)
    return target


def _checked_target(source: Path, folder: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UserError(f"{name!r} cannot name features. Use letters, digits, dots and dashes.")
    if not (source / "meta").is_dir():
        raise UserError(f"{source} is not a LeRobot dataset: it has no meta/. Check the path.")
    linked = (folder / "meta").resolve() == (source / "meta").resolve()
    if not linked and (folder.is_file() or any(folder.glob("*")) or folder.is_relative_to(source)):
        raise UserError(
            f"{folder} is not empty, or lies inside the dataset. Give a new folder; or the dataset itself, "
            "to write into it."
        )
    for root in (folder, source):
        if (root / _FOLDER / name).exists():
            raise UserError(f"{root / _FOLDER / name} exists. Choose another name, or delete it.")
    return folder / _FOLDER / name
