"""Tables in CSV or parquet files, whichever the name says."""

import csv
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fdjax.data.spreadsheets import read_sheet
from fdjax.errors import UserError
from fdjax.storage.files import check_outside
from fdjax.storage.results import check_unedited, replacing_result

_RANKING, _LIST = "ranking.csv", "episodes.txt"
_MAX_MB = 500
_FORMULA = re.compile(r"(?![+-][0-9.,]+(?:[eE][+-]?[0-9]+)?\s*$)\s*[=+@-].", re.DOTALL)


@dataclass(frozen=True)
class TableFile:
    path: Path
    columns: pa.Table
    """From a CSV, all text."""
    names: Sequence[str]
    """The columns' names in plain spelling."""
    lines: Sequence[int] = ()
    """Of a CSV's rows."""

    def cells(self, name: str) -> list[str]:
        return [_text(value) for value in self.columns.column(self.names.index(name)).to_pylist()]

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}" if self.lines else f"{self.path}, row {row}"

    def with_decimal_points(self, name: str) -> "TableFile":
        """Beside a new column with points, a spreadsheet would misread one of the two."""
        if not self.lines:
            return self
        place = self.names.index(name)
        pointed = pc.replace_substring(self.columns.column(place), ",", ".")
        return replace(self, columns=self.columns.set_column(place, self.columns.field(place), pointed))

    def write_with(self, path: Path, added: str, values: np.ndarray) -> None:
        """The column `added` comes last, in place of any of that name."""
        kept = [place for place, name in enumerate(self.names) if name != added]
        columns = [self.columns.column(place) for place in kept]
        if self.lines and _is_parquet(path):
            columns = [_typed(column) for column in columns]
        header = [self.columns.column_names[place] for place in kept]
        write_table(path, pa.table([*columns, values], [*header, added]))


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> TableFile:
    table = _read_parquet(path, required) if _is_parquet(path) else _read_csv(path, required, optional)
    if not len(table.columns):
        raise UserError(f"{path} has no rows. Check the path.")
    return table


def write_table(path: Path, table: pa.Table) -> None:
    """In a CSV, text that a spreadsheet would run as a formula gets an apostrophe in front."""
    with replacing_result(path) as partial:
        if _is_parquet(path):
            pq.write_table(table, partial)
            return
        with partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_inert, table.column_names))
            for batch in table.to_batches(10_000):
                writer.writerows(zip(*(map(_inert, column.to_pylist()) for column in batch), strict=True))


def check_ranking_folder(out: Path, dataset: Path) -> None:
    check_outside(out / _RANKING, dataset)
    for name in (_RANKING, _LIST):
        check_unedited(out / name)


def write_ranking(out: Path, table: pa.Table, chosen: Collection[int]) -> tuple[Path, Path | None]:
    """The table, and the chosen ids as `lerobot-train` takes them. An empty list there would mean all."""
    write_table(out / _RANKING, table)
    if not chosen:
        (out / _LIST).unlink(missing_ok=True)
        return out / _RANKING, None
    with replacing_result(out / _LIST) as partial:
        partial.write_text(f"[{','.join(map(str, sorted(chosen)))}]\n")
    return out / _RANKING, out / _LIST


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"Cannot tell the format of {path}. End the name in .csv or .parquet.")


def _read_csv(path: Path, required: Sequence[str], optional: Sequence[str]) -> TableFile:
    header, names, rows = read_sheet(path, required, optional, _MAX_MB)
    kept = [place for place, name in enumerate(names) if name or any(cells[place] for _, cells in rows)]
    columns = [pa.array([cells[place] for _, cells in rows], pa.string()) for place in kept]
    table = pa.table(columns, [header[place] for place in kept])
    return TableFile(path, table, [names[place] for place in kept], [line for line, _ in rows])


def _read_parquet(path: Path, required: Sequence[str]) -> TableFile:
    try:
        table = pq.read_table(path)
    except (pa.ArrowException, OSError):
        raise UserError(f"{path} is missing, or is not a whole parquet file. Check the path.") from None
    if missing := [name for name in required if name not in table.column_names]:
        raise UserError(f"{path} has no column {missing[0]}; it has {', '.join(table.column_names)}. Add it.")
    return TableFile(path, table, table.column_names)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _typed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """As numbers or truth values, if all of a CSV's column is."""
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    return texts


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _inert(value: object) -> str:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else _text(value)
