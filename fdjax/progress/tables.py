"""A table with a row per frame, as CSV or parquet: its episodes, and the same table with their progress."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from fdjax.data.spreadsheets import integer, outcome
from fdjax.errors import UserError
from fdjax.progress.alignment import TOLERANCE, Staged, Values, align
from fdjax.progress.table_files import check_table_name, read_table
from fdjax.storage.results import check_unedited

Cell = TypeVar("Cell")

COLUMNS = ("episode_index", "task", "success", "stage", "distance")

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class Labels:
    path: Path
    frames: int
    successes: int
    failures: int


def label_progress(table: str | Path, out: str | Path, *, tolerance: float = TOLERANCE) -> Labels:
    """Write `table` to `out` with a column `progress`, by RoboFAPE's alignment."""
    check_table_name(Path(out))
    check_unedited(Path(out))
    frames = FrameTable(Path(table))
    progress = np.empty(len(frames.file.columns))
    for rows, labels in zip(frames.rows, align(frames.episodes, tolerance), strict=True):
        progress[rows] = labels
    frames.file.with_decimal_points("distance").write_with(Path(out), "progress", progress)
    successes = sum(episode.success for episode in frames.episodes)
    return Labels(Path(out), len(progress), successes, len(frames.episodes) - successes)


def stage_table(episodes: Sequence[Staged], first_frames: Sequence[int]) -> pa.Table:
    lengths = [len(episode.stages) for episode in episodes]
    return pa.table(
        {
            "episode_index": np.repeat([episode.episode_index for episode in episodes], lengths),
            "frame_index": np.hstack([a + np.arange(n) for a, n in zip(first_frames, lengths, strict=True)]),
            "task": [episode.task for episode in episodes for _ in episode.stages],
            "success": np.repeat([episode.success for episode in episodes], lengths),
            "stage": [stage for episode in episodes for stage in episode.stages],
            "distance": np.hstack([episode.distances for episode in episodes]),
        }
    )


class FrameTable:
    """An episode's rows are in the table's order or, where there is one, in that of `frame_index`."""

    def __init__(self, path: Path) -> None:
        self.file = read_table(path, COLUMNS, ("frame_index", "progress"))
        rows: dict[int, list[int]] = defaultdict(list)
        for row, index in enumerate(self._parsed("episode_index", integer)):
            rows[index].append(row)
        if "frame_index" in self.file.names:
            self._sort(rows, self._parsed("frame_index", integer))
        tasks = _spelt_alike(self.file.cells("task"))
        successes, stages = self._parsed("success", outcome), _spelt_alike(self._parsed("stage", _stage))
        distances = self._numbers("distance")
        self.rows = list(rows.values())
        self.episodes = [
            Staged(
                index,
                self._constant("task", tasks, own),
                self._constant("success", successes, own),
                [stages[row] for row in own],
                distances[own],
            )
            for index, own in rows.items()
        ]

    def progress(self) -> list[Float[np.ndarray, "_frame"]]:
        """Each episode's: from the table's own column if it has one, else by the alignment."""
        if "progress" not in self.file.names:
            return align(self.episodes)
        values = self._numbers("progress")
        for row in np.flatnonzero((values < 0) | (values > 1)).tolist():
            raise UserError(f"{self.file.where(row)}: progress is {values[row]:g}. Give a value from 0 to 1.")
        return [values[rows] for rows in self.rows]

    def _numbers(self, name: str) -> Values:
        """A comma is a decimal mark if no cell has a point, and some cell's comma cannot part thousands."""
        cells = [text.strip().replace("\N{MINUS SIGN}", "-") for text in self.file.cells(name)]
        commas = [row for row, text in enumerate(cells) if "," in text]
        for row, text in enumerate(cells):
            if not _NUMBER.fullmatch(text) or not np.isfinite(float(text.replace(",", "."))):
                raise UserError(
                    f"{self.file.where(row)}: {name} is {text!r}. Write a plain number, such as 0.25."
                )
        if commas and (
            any("." in text for text in cells)
            or all(_MAYBE_THOUSANDS.fullmatch(cells[row]) for row in commas)
        ):
            raise UserError(
                f"{self.file.where(commas[0])}: the comma in the {name} {cells[commas[0]]!r} may part "
                "thousands or decimals. Write all of the column with a decimal point, and without "
                "separators."
            )
        return np.array([float(text.replace(",", ".")) for text in cells])

    def _parsed(self, name: str, parse: Callable[[str, str, str], Cell]) -> list[Cell]:
        cells = self.file.cells(name)
        known: dict[str, Cell] = {}
        for row, text in enumerate(cells):
            if text not in known:
                known[text] = parse(text, name, self.file.where(row))
        return [known[text] for text in cells]

    def _sort(self, rows: dict[int, list[int]], frames: Sequence[int]) -> None:
        for index, own in rows.items():
            own.sort(key=frames.__getitem__)
            for earlier, row in pairwise(own):
                if frames[earlier] == frames[row]:
                    raise UserError(
                        f"{self.file.where(row)}: episode {index} has frame {frames[row]} twice. Keep one "
                        "row."
                    )

    def _constant(self, name: str, values: Sequence[Cell], rows: Sequence[int]) -> Cell:
        first = values[rows[0]]
        for row in rows:
            if values[row] != first:
                raise UserError(
                    f"{self.file.where(row)}: {name} is {values[row]!r}, but the same episode began with "
                    f"{first!r}. Give all rows of an episode its {name}, and each episode an id of its own."
                )
        return first


def _spelt_alike(names: Sequence[str]) -> list[str]:
    """Names that differ only in case, spacing, a full stop or their Unicode form get the first's spelling."""
    firsts: dict[str, str] = {}
    spellings = {}
    for name in dict.fromkeys(names):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        spellings[name] = firsts.setdefault(plain, name.strip())
    return [spellings[name] for name in names]


def _stage(text: str, column: str, where: str) -> str:
    """A name or a number. 2.0 is 2."""
    if text.strip().lower() in ("", "nan"):
        raise UserError(f"{where}: {column} is empty. Give every frame a stage.")
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text.strip())
