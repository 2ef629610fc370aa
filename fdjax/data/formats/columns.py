"""Which columns a setting names, and the numbers in them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float, Int, Shaped

from fdjax.data.formats.protocol import EpisodeMeta, Feature
from fdjax.data.formats.reader import Columns
from fdjax.errors import EpisodeError, UserError


def find_columns(
    wanted: str, features: Mapping[str, Feature], nested: bool, setting: str, where: str
) -> tuple[str, ...]:
    """`wanted` has names or patterns with commas between them. A pattern's columns come sorted by name.

    Where the columns are `nested` in dictionaries, a dictionary's name stands for all that it holds.
    """
    numeric = [
        key for key, feature in features.items() if not feature.is_camera and feature.dtype != "string"
    ]
    found: list[str] = []
    for name in [wanted] if wanted in features else [part.strip() for part in wanted.split(",")]:
        name = name.removeprefix("steps/").replace("/", ".") if nested else name
        patterns = [name, f"{name}.*"] if nested else [name]
        matches = sorted(key for key in numeric if any(fnmatchcase(key, pattern) for pattern in patterns))
        if not matches and name not in numeric:
            listing = ", ".join(f"{key} {list(features[key].shape or [1])}" for key in numeric)
            raise UserError(
                f"{where} has no column {name!r} with numbers. It has: {listing or 'none'}. Name the right "
                f"one with --{setting}, or several with commas between them."
            )
        found += [name] if name in numeric else matches
    return tuple(dict.fromkeys(found))


def element_names(columns: Sequence[str], features: Mapping[str, Feature]) -> tuple[str, ...]:
    """A name for each number of the joined columns; empty unless every one has a name of its own."""
    if len(columns) == 1:
        return features[columns[0]].flat_names()
    widths = [features[column].width for column in columns]
    names = [
        name
        for column, width in zip(columns, widths, strict=True)
        for name in features[column].flat_names() or ([column.rpartition(".")[2]] if width == 1 else [])
    ]
    return tuple(names) if len(set(names)) == sum(widths) else ()


def as_table(given: Columns, columns: Sequence[str], meta: EpisodeMeta) -> pa.Table:
    """What a reader gave for `columns`, with `frame_index` and a row for each frame."""
    held = dict(zip(given.column_names, given.columns, strict=True)) if isinstance(given, pa.Table) else given
    if missing := [name for name in columns if name not in held]:
        raise EpisodeError(f"{meta.place} has no column {missing[0]!r}")
    wanted = {name: held[name] for name in columns}
    wanted["frame_index"] = held.get("frame_index", np.arange(meta.length))
    arrays = {name: _arrow(values, f"{name} in {meta.place}") for name, values in wanted.items()}
    for name, array in arrays.items():
        if len(array) != meta.length:
            raise EpisodeError(f"{name} in {meta.place} has {len(array)} rows, not {meta.length}")
    return pa.table(arrays)


def _arrow(values: Any, what: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    try:
        array = np.asarray(values)
        flat = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
        return flat if array.ndim < 2 else pa.FixedSizeListArray.from_arrays(flat, max(array[:1].size, 1))
    except (ValueError, TypeError, pa.ArrowException):
        raise EpisodeError(f"{what} is not an array with the same shape in every row") from None


def finite_numbers(column: pa.ChunkedArray, width: int, what: str) -> Float[np.ndarray, "row value"]:
    with np.errstate(over="ignore"):
        numbers = _matrix(column, width, what).astype(np.float32)
    if not (finite := np.isfinite(numbers).all(axis=1)).all():
        raise EpisodeError(f"{what} is not finite at row {np.argmin(finite)}")
    return numbers


def seconds(column: pa.ChunkedArray, what: str) -> Float[np.ndarray, "row"]:
    return np.nan_to_num(_matrix(column, 1, what)[:, 0].astype(np.float64), posinf=0, neginf=0)


def whole_numbers(column: pa.ChunkedArray, what: str) -> Int[np.ndarray, "row"]:
    """Indices, which some writers store as doubles or as lists of one."""
    numbers = _matrix(column, 1, what)[:, 0]
    if numbers.dtype.kind == "f" and not (np.isfinite(numbers) & (numbers == numbers.round())).all():
        raise EpisodeError(f"{what} does not hold a whole number in every row")
    return numbers.astype(np.int64)


def _matrix(column: pa.ChunkedArray, width: int, what: str) -> Shaped[np.ndarray, "row value"]:
    values = column.combine_chunks()
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    ragged = False
    while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        ragged |= values.null_count > 0 or len(pc.unique(pc.list_value_length(values))) > 1
        values = values.flatten()
    numeric = pa.types.is_primitive(values.type) and not pa.types.is_null(values.type)
    if ragged or not numeric or len(values) != len(column) * width:
        raise EpisodeError(f"{what} does not hold {width} numbers in every row")
    return values.to_numpy(zero_copy_only=False).reshape(len(column), width)
