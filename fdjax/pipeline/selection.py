"""Which episodes a training run uses, which it holds out, and which it leaves out and why."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fdjax.config.settings import Settings
from fdjax.data.clips import tick_rows
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label
from fdjax.errors import EpisodeError, UserError
from fdjax.files import digest
from fdjax.pipeline.encoder import Footage
from fdjax.pipeline.run import LeftOut, Recording
from fdjax.progress_bar import track

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Demonstration:
    episode: Episode
    fingerprint: str
    footage: tuple[Footage, ...]
    """One per view."""

    @property
    def rows(self) -> Sequence[int]:
        return self.footage[0].rows

    @property
    def content(self) -> str:
        return digest(self.fingerprint, [footage.key for footage in self.footage])

    @property
    def recording(self) -> Recording:
        return Recording.of(self.episode, self.fingerprint)


class Selection:
    """Keeps count of the episodes that drop out, and stops training when too many are broken."""

    def __init__(self, episodes: Sequence[Episode], settings: Settings) -> None:
        self.left_out: list[LeftOut] = []
        self._broken: list[str] = []
        self._total = len(episodes)
        self._settings = settings
        views = settings.data.cameras or settings.data.features
        unique: dict[str, Demonstration] = {}
        for episode in track(episodes, "Checking episodes"):
            if (label := own_label(episode)) is not None and not label.success:
                self._leave_out(episode, "it is labelled a failure")
                continue
            try:
                rows = tick_rows(episode, settings.model)
                footage = tuple(Footage.of(episode, view, rows) for view in views)
                found = Demonstration(episode, episode.fingerprint(views), footage)
            except EpisodeError as error:
                self._break(episode, error)
                continue
            if (first := unique.setdefault(found.content, found)) is not found:
                self._leave_out(episode, f"it is a duplicate of {first.episode}")
        # The order depends on the content, so renaming or renumbering the episodes changes nothing. Copies of
        # one recording, such as two encodings, share a fingerprint and so a side.
        ordered = sorted(
            unique.values(), key=lambda item: (digest(settings.seed, item.fingerprint), item.content)
        )
        recordings = list(dict.fromkeys(item.fingerprint for item in ordered))
        count = round(len(recordings) * settings.data.held_out_share)
        held = set(recordings[: max(min(count, settings.data.max_held_out, len(recordings) - 1), 1)])
        self.held_out = [item for item in ordered if item.fingerprint in held]
        self.trained = [item for item in ordered if item.fingerprint not in held]
        self.inputs = digest([item.content for item in ordered])
        self._check()

    def as_recorded(self) -> dict[str, Any]:
        """The fields of a run's record that list episodes."""
        return {
            "trained": tuple(item.recording for item in self.trained),
            "held_out": tuple(item.recording for item in self.held_out),
            "left_out": tuple(self.left_out),
        }

    def each(
        self, items: Sequence[Demonstration], work: Callable[[Demonstration], object], title: str
    ) -> None:
        """Do `work` on each, and leave out those that turn out to be broken."""
        for item in track(items, title):
            try:
                work(item)
            except EpisodeError as error:
                self._break(item.episode, error)
                (self.trained if item in self.trained else self.held_out).remove(item)
                self._check()

    def _break(self, episode: Episode, error: EpisodeError) -> None:
        self._broken.append(f"{episode}: {error}")
        self._leave_out(episode, str(error))

    def _check(self) -> None:
        allowed = self._settings.data.max_broken_share
        enough = self.trained and self.held_out
        if len(self._broken) > allowed * self._total or (self._broken and not enough):
            raise UserError(
                f"{len(self._broken)} of {self._total} episodes are unusable, and data.max_broken_share "
                f"allows {allowed:.0%}. The first is {self._broken[0]}. Repair them, or choose others with "
                "--episodes."
            )
        if not enough:
            raise UserError(
                "Training needs at least 2 different successful episodes, one of them to hold out. Give it "
                "more: 40 is a good start."
            )

    def _leave_out(self, episode: Episode, reason: str) -> None:
        _log.warning("Leaving out %s: %s.", episode, reason)
        self.left_out.append(
            LeftOut(dataset=episode.dataset.name, episode_index=episode.meta.index, reason=reason)
        )
