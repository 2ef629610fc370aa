"""Reading all of an episode, to find whatever is wrong with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
from jaxtyping import Float

from fdjax.config.settings import ModelSettings
from fdjax.data.episodes import Episode, Rows
from fdjax.data.formats.thumbnails import thumbnails
from fdjax.data.inspection.camera_survey import Survey, blank_and_repeated, survey
from fdjax.data.inspection.odd_rows import RowTraits, odd_rows, row_traits
from fdjax.data.inspection.odd_views import odd_views
from fdjax.data.labels import Label, own_label
from fdjax.data.rollouts import rows_at_rate
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.score.robot import short_name
from fdjax.storage.files import StorageError

_BLANK_SHARE, _REPEATED_SHARE = 0.1, 0.2


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]
    """An error keeps an episode, or one of its cameras, from being used. With a warning it is used."""
    message: str
    dataset: str
    episode_index: int | None = None
    camera: str | None = None
    file: str | None = None


@dataclass
class Findings:
    episode: Episode
    problems: list[Problem] = field(default_factory=list)
    label: Label | None = None
    fingerprint: str = ""
    """Empty if its rows cannot be read."""
    actions: Float[np.ndarray, "2 action"] = field(default_factory=lambda: np.empty((2, 0)))
    states: Float[np.ndarray, "2 joint"] = field(default_factory=lambda: np.empty((2, 0)))
    """The least and the greatest values."""
    hand_guided: bool = False
    """Whether its actions are copies of its states."""
    contents: dict[str, str] = field(default_factory=dict)
    """The digest of each view that can be read."""
    surveys: dict[str, Survey] = field(default_factory=dict)
    sizes: dict[str, str] = field(default_factory=dict)
    """Of each view's pixels, as WIDTHxHEIGHT."""
    traits: RowTraits | None = None
    spare_frames: bool = False
    objection: str | None = None
    """Why training would pass it over, though it may be whole."""

    def usable(self, views: Sequence[str]) -> bool:
        return not any(item.severity == "error" and item.camera in (None, *views) for item in self.problems)

    def add(self, severity: Literal["error", "warning"], message: str, view: str | None = None) -> None:
        meta, dataset = self.episode.meta, self.episode.dataset
        file = meta.videos[view].file if view and view in meta.videos else meta.data_file
        self.problems.append(Problem(severity, message, dataset.name, meta.index, view, file or None))

    @contextmanager
    def noting(self, view: str | None = None) -> Iterator[None]:
        """Turns an episode's error into a problem."""
        try:
            yield
        except EpisodeError as error:
            self.add("error", str(error), view)


def examine(episode: Episode, views: Sequence[str], model: ModelSettings, decode: bool) -> Findings:
    """Without `decode`, the frames are counted but not looked at."""
    found, rows = Findings(episode), None
    if episode.meta.fault:
        found.add("error", episode.meta.fault)
        return found
    with found.noting():
        tick_rows(episode, model)
    with found.noting():
        if episode.dataset.action_columns:
            rows = episode.rows()
        else:
            episode.column("frame_index")
    for view in views:
        with found.noting(view):
            _examine_view(found, view, rows, decode)
    if rows is not None:
        found.fingerprint = episode.fingerprint(list(found.contents))
        found.actions, found.states = (
            np.stack([part.min(0), part.max(0)]) for part in (rows.actions, rows.states)
        )
        found.traits = row_traits(episode, rows)
        found.hand_guided = any(
            np.array_equal(rows.actions[:-1], part) for part in (rows.states[:-1], rows.states[1:])
        )
    try:
        found.label = own_label(episode)
    except StorageError:
        raise
    except UserError as error:
        found.add("error", str(error).rstrip("."))
    return found


def _examine_view(found: Findings, view: str, rows: Rows | None, decode: bool) -> None:
    episode = found.episode
    content = episode.content(view)
    if video := episode.video(view):
        found.spare_frames |= video.count() > episode.meta.length
    if decode and view in episode.dataset.cameras:
        _look(found, view, rows)
    found.contents[view] = content


def _look(found: Findings, view: str, rows: Rows | None) -> None:
    episode, fps = found.episode, found.episode.dataset.info.fps
    images = episode.images(view, range(episode.meta.length))
    first = next(images)
    found.sizes[view], pictures = f"{first.shape[1]}x{first.shape[0]}", thumbnails(chain([first], images))
    # Training judges what the model sees. The warnings are about every frame.
    ticks = rows_at_rate(episode)
    found.surveys[view] = survey(
        pictures[ticks], rows and rows.at(ticks), min(fps, episode.dataset.settings.rate)
    )
    blank, repeated = blank_and_repeated(pictures, rows)
    if blank >= _BLANK_SHARE:
        found.add("warning", f"{short_name(view)} is black or blank in {blank:.0%} of the frames", view)
    if repeated >= _REPEATED_SHARE:
        found.add(
            "warning",
            f"{short_name(view)} has repeated frames: {repeated:.0%} of those in which the arm moves",
            view,
        )


def compare(found: Sequence[Findings]) -> None:
    """Add an error to each of one dataset's episodes that training would leave out for differing."""
    traited = [(item, item.traits) for item in found if item.traits]
    for (item, _), reason in zip(traited, odd_rows([traits for _, traits in traited]), strict=True):
        if reason:
            item.add("error", reason)
    for item, reasons in zip(found, odd_views([item.surveys for item in found]), strict=True):
        for view, reason in reasons.items():
            item.add("error", reason, view)
