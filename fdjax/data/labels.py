"""Which episodes succeeded: from a spreadsheet or its CSV, a mapping, or the dataset's own columns."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from fdjax.data.dataset import Dataset
from fdjax.data.episodes import Episode
from fdjax.data.interventions import was_taken_over
from fdjax.data.spreadsheets import as_typed, cell_text, integer, is_blank, outcome, read_sheet
from fdjax.errors import EpisodeError, UserError

_log = logging.getLogger(__name__)

_EPISODE_COLUMNS = ("success", "success_class", "is_episode_successful", "is_success")
_MOMENT_COLUMNS = (
    "next.success",
    "success",
    "is_success",
    "next.is_success",
    "info.is_success",
    "info.success",
)
"""In each row. They mark the moment of success."""
_FRAME_COLUMNS = ("is_episode_successful", *_MOMENT_COLUMNS)
_OTHER_HEADINGS = {
    "episode_index": ("episode", "episode_id", "episode_idx", "episode_number"),
    "success": ("is_success", "successful", "succeeded", "outcome"),
    "onset_frame": ("onset", "onset_index", "onset_frame_index", "failure_onset", "failure_frame"),
    "category": ("failure_category",),
    "mode": ("failure_mode",),
}
_DETAILS = ("onset_frame", "category", "mode")
BY_MODEL = "model"
"""Under `labelled_by`, it marks an outcome that nobody has confirmed."""

_ever_succeeds: WeakKeyDictionary[Dataset, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Label:
    success: bool
    onset_frame: int | None = None
    category: str = ""
    mode: str = ""


LabelsLike = str | Path | Mapping[int, bool | Label]
"""A labels file, or each episode's outcome by its id."""


def read_labels(episodes: Sequence[Episode], given: LabelsLike | None) -> dict[int, Label] | None:
    """Of those `episodes` that have one, by id; None if none are given and the dataset has no labels."""
    if given is not None:
        known = all_labels(episodes, given)
        labels = {e.meta.index: _unaided(e, known[e.meta.index]) for e in episodes if e.meta.index in known}
        if not labels:
            raise UserError(
                f"{labels_name(given)} has no label for {len(episodes)} of {len(episodes)} episodes. Label "
                "some, or choose others with --episodes."
            )
    else:
        labels = {episode.meta.index: label for episode in episodes if (label := own_label(episode))}
        if not labels:
            return None
        for episode in episodes:
            if episode.meta.index not in labels and (fault := _fault(episode)):
                _log.warning("The label of %s cannot be read, so it is no success: %s.", episode, fault)
                labels[episode.meta.index] = Label(False)
    if missing := [episode.meta.index for episode in episodes if episode.meta.index not in labels]:
        _log.info("%d of %d episodes have no label, such as %s.", len(missing), len(episodes), missing[:5])
    return dict(sorted(labels.items()))


def labelled(episodes: Sequence[Episode], labels: Mapping[int, Label]) -> list[tuple[Episode, bool]]:
    """Those that have a label, each with whether it succeeded."""
    return [(each, labels[each.meta.index].success) for each in episodes if each.meta.index in labels]


def failure(episode: Episode, label: Label | None) -> str | None:
    """Why it is no demonstration, if it is none."""
    if was_taken_over(episode):
        return "a person took over from the policy (an intervention)"
    return "it is labelled a failure" if label and not label.success else None


def failures(episodes: Sequence[Episode], labels: LabelsLike | None) -> dict[int, str]:
    """By id, why each is no demonstration. Where the `labels` have none, the dataset's own counts."""
    given = (labels is not None and read_labels(episodes, labels)) or {}
    reasons = {
        each.meta.index: failure(each, given.get(each.meta.index) or own_label(each)) for each in episodes
    }
    return {index: reason for index, reason in reasons.items() if reason}


def _unaided(episode: Episode, label: Label) -> Label:
    """What a person finished is no success of the policy. Its failure began at some time before."""
    return Label(False, mode="intervention") if label.success and was_taken_over(episode) else label


def labels_name(labels: LabelsLike) -> str:
    """For messages and records."""
    return "the mapping of labels" if isinstance(labels, Mapping) else str(labels)


def own_label(episode: Episode) -> Label | None:
    """From its entry in the episode list, or else from its rows. None also if those are unreadable."""
    column, cells = label_column(episode), episode.meta.fields
    if column is None:
        return None
    if cells.get(column) is None:
        try:
            cells = {**cells, "success": _frame_outcome(episode, column)}
        except EpisodeError as error:
            if _fault(episode):
                return None
            raise UserError(f"The label of {episode} cannot be read: {error}. Repair it.") from None
        if column in _MOMENT_COLUMNS and not cells["success"] and not _is_used(episode.dataset, column):
            return None
    return _unaided(episode, _label(cells, episode.meta.length, f"The episodes table, {episode}"))


def label_column(episode: Episode) -> str | None:
    """Where its label is kept. `next.done` is none: it is also true on a time-out."""
    listed = [name for name in _EPISODE_COLUMNS if episode.meta.fields.get(name) is not None]
    per_frame = [name for name in _FRAME_COLUMNS if name in episode.dataset.info.features]
    return next(iter(listed + per_frame), None)


def _frame_outcome(episode: Episode, column: str) -> bool:
    """Any moment of success counts. Of the other column, the last word does."""
    texts = [cell_text(cell) for cell in episode.column(column).to_pylist()]
    rows = {text: row for row, text in enumerate(texts)}
    found = {text: outcome(text, column, f"Row {row} of {episode}") for text, row in rows.items()}
    return any(found.values()) if column in _MOMENT_COLUMNS else found[texts[-1]]


def _is_used(dataset: Dataset, column: str) -> bool:
    """Converters add the column to demonstrations and leave it false."""
    if dataset not in _ever_succeeds:
        _ever_succeeds[dataset] = any(
            _reaches_success(dataset.episode(index), column) for index in dataset.reader.ids
        )
        if not _ever_succeeds[dataset]:
            _log.warning("%s is never true in %s, so it is not taken for a label.", column, dataset)
    return _ever_succeeds[dataset]


def _reaches_success(episode: Episode, column: str) -> bool:
    try:
        return _frame_outcome(episode, column)
    except EpisodeError:
        return False


def _fault(episode: Episode) -> str:
    try:
        episode.column("frame_index")
    except EpisodeError as error:
        return str(error)
    return ""


def _entries(given: LabelsLike) -> Iterator[tuple[str, Mapping[str, str]]]:
    """Each label as the cells of a row, after the words that say where it is."""
    if isinstance(given, Mapping):
        for key, value in given.items():
            cells = {
                "episode_index": key,
                **(vars(value) if isinstance(value, Label) else {"success": value}),
            }
            yield f"labels[{cell_text(key)}]", {name: cell_text(cell) for name, cell in cells.items()}
    elif isinstance(given, str | os.PathLike):
        sheet = read_sheet(
            Path(given),
            ("episode_index", "success"),
            ("success_class", *_DETAILS),
            other_headings=_OTHER_HEADINGS,
        )
        if "onset_frame" not in sheet.names and (
            unclear := [name for name in sheet.names if "onset" in name]
        ):
            raise UserError(
                f"{given} has the column {unclear[0]}. Give an onset as a frame number, under onset_frame."
            )
        for line, row in sheet.rows:
            yield f"{Path(given)}, line {line}", dict(zip(sheet.names, row, strict=True))
    else:
        raise UserError(
            f"The labels are a {type(given).__name__}. Give a CSV file, or a dictionary of each episode's "
            "success by its id, such as {0: True, 1: False}."
        )


def all_labels(episodes: Sequence[Episode], given: LabelsLike) -> dict[int, Label]:
    """Of the dataset of `episodes`, chosen or not. An empty cell, or a model's verdict, is no label."""
    dataset, lengths = episodes[0].dataset, {episode.meta.index: episode.meta.length for episode in episodes}
    labels: dict[int, Label] = {}
    listed = set()
    for where, cells in _entries(given):
        index = integer(cells["episode_index"], "episode_index", where)
        if index not in dataset.reader.ids:
            raise UserError(f"{where}: the dataset has no episode {index}. Check that the labels are for it.")
        if index in listed:
            raise UserError(f"{where}: episode {index} is labelled twice. Keep one row.")
        listed.add(index)
        said = any(cells.get(name, "").strip() for name in ("success", "success_class", "onset_frame"))
        if said and cells.get("labelled_by", "").strip().lower() != BY_MODEL:
            labels[index] = _label(cells, lengths.get(index, 0), where)
    return labels


def _label(cells: Mapping[str, object], length: int, where: str) -> Label:
    """`length` is 0 for an episode that is not read."""
    text = {name: cell_text(cells.get(name)) for name in (*_EPISODE_COLUMNS, *_DETAILS)}
    column = next(name for name in _EPISODE_COLUMNS if cells.get(name) is not None)
    success, grade = outcome(text[column], column, where), text["success_class"].lower()
    if grade == ("failure" if success else "successful"):
        raise UserError(
            f"{where}: {column} is {text[column]!r}, but success_class is {grade!r}. Correct one."
        )
    onset = None
    if not is_blank(text["onset_frame"]) and text["onset_frame"] not in ("-1", "-1.0"):
        onset = integer(text["onset_frame"], "onset_frame", where)
        if success:
            raise UserError(
                f"{where}: a success has onset_frame {onset}. Clear it, or mark the episode as failed."
            )
        if 0 < length <= onset:
            raise UserError(f"{where}: onset_frame {onset} is past the episode's {length} frames.")
    mode = text["mode"] or (grade if grade == "suboptimal" and not success else "")
    return Label(success, onset, as_typed(text["category"]), as_typed(mode))
