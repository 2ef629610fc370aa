"""Which episodes succeeded: from a CSV as a spreadsheet saves it, or from the dataset's episodes table."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fdjax.data.episodes import Episode
from fdjax.errors import UserError
from fdjax.files import read_text

_SUCCESS = {"1", "true", "t", "yes", "y", "success", "successful", "succeeded", "pass", "passed"}
_FAILURE = {"0", "false", "f", "no", "n", "failure", "fail", "failed"}
_BLANK = {"", "-", "na", "n/a", "nan", "none", "null"}
_COLUMNS = ("episode_index", "success", "onset_frame", "category", "mode")
_MAX_FILE_BYTES = 50_000_000


@dataclass(frozen=True)
class Label:
    success: bool
    onset_frame: int | None = None
    category: str = ""
    mode: str = ""


def read_labels(episodes: Sequence[Episode], file: str | Path | None) -> dict[int, Label] | None:
    """A label for each of `episodes`, by id; None if there is no file and the dataset has no labels."""
    dataset = episodes[0].dataset
    if file is not None:
        labels = _read_csv(Path(file), {episode.meta.index: episode for episode in dataset.episodes()})
    else:
        labels = {episode.meta.index: label for episode in episodes if (label := own_label(episode))}
        if not labels:
            return None
    if missing := [episode.meta.index for episode in episodes if episode.meta.index not in labels]:
        raise UserError(
            f"{file or dataset.root} has no label for {len(missing)} of the episodes, such as "
            f"{missing[:10]}. Label them, or leave them out with --episodes."
        )
    return {episode.meta.index: labels[episode.meta.index] for episode in episodes}


def own_label(episode: Episode) -> Label | None:
    """From the dataset's episodes table."""
    if episode.meta.labels.get("success") is None:
        return None
    return _label(episode.meta.labels, episode, f"The episodes table, {episode}")


def _read_csv(path: Path, known: Mapping[int, Episode]) -> dict[int, Label]:
    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise UserError(f"{path} is over 50 MB, the limit for a labels file. Check the path.")
    labels: dict[int, Label] = {}
    for line, cells in _records(path):
        where = f"{path}, line {line}"
        index = _integer(cells.get("episode_index", ""), "episode_index", where)
        if index not in known:
            raise UserError(f"{where}: the dataset has no episode {index}. Check that the labels are for it.")
        if index in labels:
            raise UserError(f"{where}: episode {index} is labelled twice. Keep one row.")
        labels[index] = _label(cells, known[index], where)
    return labels


def _records(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The filled rows under the header, with their line numbers. The header shows the delimiter."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            names = ([re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in row] for row in reader)
            header = next((row for row in names if {"episode_index", "success"} <= set(row)), None)
            rows = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}. Save it again as CSV.") from None
        if header is None:
            continue
        if twice := [name for name in _COLUMNS if header.count(name) > 1]:
            raise UserError(f"{path} has two columns named {twice[0]}. Keep one.")
        for line, row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise UserError(
                    f"{path}, line {line} has more cells than the header. Quote text with {delimiter!r}."
                )
        return [(line, dict(zip(header, row, strict=False))) for line, row in rows]
    raise UserError(f"{path} has no header row with episode_index and success. Add one.")


def _label(cells: Mapping[str, object], episode: Episode, where: str) -> Label:
    text = {name: "" if cells.get(name) is None else str(cells[name]).strip() for name in _COLUMNS}
    outcome = re.sub(r"[.,]0+$", "", text["success"].lower())
    if outcome not in _SUCCESS | _FAILURE:
        raise UserError(f"{where}: success is {text['success']!r}. Write 1 or 0, true or false, yes or no.")
    onset = None
    if text["onset_frame"].lower() not in _BLANK | {"-1", "-1.0"}:
        onset = _integer(text["onset_frame"], "onset_frame", where)
        if outcome in _SUCCESS:
            raise UserError(
                f"{where}: a success has onset_frame {onset}. Clear it, or mark the episode as failed."
            )
        if onset >= episode.meta.length:
            raise UserError(
                f"{where}: onset_frame {onset} is past the episode's {episode.meta.length} frames."
            )
    return Label(outcome in _SUCCESS, onset, text["category"], text["mode"])


def _integer(text: str, column: str, where: str) -> int:
    # 7.0 and 7,00 are 7, but 7.000 may be seven thousand.
    match = re.fullmatch(r"\+?([0-9]{1,18})(?:[.,]0{1,2})?", text.strip())
    if not match:
        raise UserError(f"{where}: {column} is {text!r}. Write a whole number, without separators.")
    return int(match[1])
