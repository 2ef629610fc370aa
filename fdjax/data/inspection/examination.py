"""Reading all of an episode, to find whatever is wrong with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from jaxtyping import Float

from fdjax.config.settings import ModelSettings
from fdjax.data.episodes import Episode, Rows
from fdjax.data.inspection.camera_survey import Survey, survey
from fdjax.data.labels import Label, own_label
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.score.robot import short_name
from fdjax.storage.files import StorageError

_BLANK_SHARE, _REPEATED_SHARE = 0.1, 0.2


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]
    """An error keeps something from being read. With a warning it is read, but may mislead."""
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
    longer_video: bool = False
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
        found.longer_video |= video.count() > episode.meta.length
    if decode and view in episode.dataset.cameras:
        _look(found, view, rows)
    found.contents[view] = content


def _look(found: Findings, view: str, rows: Rows | None) -> None:
    images = found.episode.images(view, range(found.episode.meta.length))
    seen = found.surveys[view] = survey(images, rows.states if rows else None)
    if seen.blank >= _BLANK_SHARE:
        found.add("warning", f"{short_name(view)} is black or blank in {seen.blank:.0%} of the frames", view)
    if seen.repeated >= _REPEATED_SHARE:
        found.add(
            "warning",
            f"{short_name(view)} has repeated frames: {seen.repeated:.0%} of those in which the arm moves",
            view,
        )
