"""Workbooks, CSV files as a spreadsheet saves them, and the values that people type into their cells."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from fdjax.errors import UserError
from fdjax.storage.files import read_typed_text

_SUCCESS = {"1", "true", "t", "yes", "y", "success", "successful", "succeeded", "pass", "passed"}
_FAILURE = {"0", "false", "f", "no", "n", "failure", "fail", "failed", "unsuccessful", "suboptimal"}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_BLANK = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}


class Sheet(NamedTuple):
    header: list[str]
    """As typed."""
    names: list[str]
    """The header in lower case, with underscores between the words."""
    rows: list[tuple[int, list[str]]]
    """The filled rows, each with its line number and a cell for every name."""


def read_sheet(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    max_mb: int = 50,
    other_headings: Mapping[str, Sequence[str]] = {},
) -> Sheet:
    """The header is the first row with all the `required` names, and it shows the delimiter.

    A name that the header lacks may stand there under one of its `other_headings`.
    """
    if path.is_file() and path.stat().st_size > max_mb * 1_000_000:
        raise UserError(f"{path} is over {max_mb} MB, the limit for such a file. Check the path.")
    text = _workbook_as_csv(path) if path.suffix.lower() in _WORKBOOKS else read_typed_text(path)
    for delimiter in ",;\t|":
        if (sheet := _parse(path, text, delimiter, required, other_headings)) is None:
            continue
        if twice := [name for name in (*required, *optional) if sheet.names.count(name) > 1]:
            raise UserError(f"{path} has two columns named {twice[0]}. Keep one.")
        return sheet
    raise UserError(f"{path} has no header row with {' and '.join(required)}. Add one.")


def cell_text(cell: object) -> str:
    """A value from a table or from Python, as it would stand in a cell."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    cell = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    return "" if cell is None else str(cell).strip()


def as_typed(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it as a formula."""
    return re.sub(r"^'(?=[=+@-])", "", text)


def is_blank(text: str) -> bool:
    return text.strip().lower() in _BLANK


def outcome(text: str, column: str, where: str) -> bool:
    word = re.sub(r"[.,]0+$", "", _written_out(text).lower())
    if word not in _SUCCESS | _FAILURE:
        raise UserError(
            f"{where}: {column} is {text.strip()[:60]!r}. Write 1 or 0, true or false, yes or no."
        )
    return word in _SUCCESS


def integer(text: str, column: str, where: str) -> int:
    # 7.0 and 7,00 are 7, but 7.000 may be seven thousand.
    match = re.fullmatch(r"\+?([0-9]{1,18})(?:[.,]0{1,2})?", _written_out(text))
    if not match:
        raise UserError(f"{where}: {column} is {text!r}. Write a whole number, without separators.")
    return int(match[1])


def _written_out(text: str) -> str:
    """3.4E+01 is 34, but 1.2E+03 may have been rounded."""
    match = re.fullmatch(r"([0-9])(?:[.,]|(?=[eE]))([0-9]*)[eE]\+?([0-9]{1,2})", text := text.strip())
    if not match or len(match[2]) < (places := int(match[3])) or match[2][places:].strip("0"):
        return text
    return match[1] + match[2][:places]


def _workbook_as_csv(path: Path) -> str:
    """Its first sheet."""
    try:
        rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python(skip_empty_area=False)
    except (CalamineError, OSError) as error:
        raise UserError(f"Cannot read {path} as a workbook ({error}). Save it again, or as CSV.") from None
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _parse(
    path: Path,
    text: str,
    delimiter: str,
    required: Sequence[str],
    other_headings: Mapping[str, Sequence[str]],
) -> Sheet | None:
    lines = io.StringIO(text, newline=None)
    # Line by line, so that a stray quote in a title cannot swallow the header.
    for first, line in enumerate(lines, start=1):  # noqa: B007
        header = next(
            csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
        )
        names = [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in header]
        absent = {
            other: name for name, others in other_headings.items() if name not in names for other in others
        }
        names = [absent.get(name, name) for name in names]
        if set(required) <= set(names):
            break
    else:
        return None
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(first + reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise UserError(f"{path}, line {first + reader.line_num}: {error}. Save it again as CSV.") from None
    for number, row in rows:
        if any(cell.strip() for cell in row[len(names) :]):
            raise UserError(
                f"{path}, line {number} has more cells than the header. Quote text with {delimiter!r}."
            )
        row[:] = row[: len(names)] + [""] * (len(names) - len(row))
    return Sheet(header, names, rows)
