"""Which episodes a training run uses, which it holds out, and which it leaves out and why."""

import logging
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from fdjax.config.settings import Settings
from fdjax.data.collection import Omission
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label
from fdjax.errors import EpisodeError, UserError
from fdjax.runs.folder import LeftOut
from fdjax.stages.survey import Demonstration, survey
from fdjax.storage.files import digest

_log = logging.getLogger(__name__)

_NAMED_ON_SCREEN = 20


class Selection:
    """Keeps count of the episodes that drop out, and stops training when too many are broken."""

    def __init__(
        self, groups: Sequence[Sequence[Episode]], settings: Settings, omitted: Iterable[Omission] = ()
    ) -> None:
        """All that are usable count as trained on, until `split`."""
        self.left_out = [
            LeftOut(dataset=item.dataset, episode_index=item.episode_index, reason=item.reason)
            for item in omitted
        ]
        self._named = 0
        self._broken: list[str] = []
        self._total = sum(map(len, groups))
        self._settings = settings
        unique: dict[str, Demonstration] = {}
        for episode, found in survey([list(filter(self._succeeded, group)) for group in groups], settings):
            if isinstance(found, EpisodeError):
                self._break(episode, found)
            elif (first := unique.setdefault(found.content, found)) is not found:
                self._leave_out(episode, f"it is a duplicate of {first.episode}")
        # The order depends on the content, so renaming or renumbering the episodes changes nothing.
        self.trained = sorted(
            unique.values(), key=lambda item: (digest(settings.seed, item.fingerprint), item.content)
        )
        self.held_out: list[Demonstration] = []
        self.inputs = ""
        self._check(enough=bool(self.trained))

    def split(self, seen: Collection[str] = ()) -> None:
        """Copies of a recording, such as two encodings, and the rollouts of one family share a side.

        Those that the starting weights have `seen` are the last to be held out.
        """
        data, ordered = self._settings.data, self.trained
        names = [item.episode.meta.family or item.fingerprint for item in ordered]
        used = {name for name, item in zip(names, ordered, strict=True) if item.fingerprint in seen}
        families = sorted(dict.fromkeys(names), key=used.__contains__)
        count = round(len(families) * data.held_out_share)
        held = set(families[: max(min(count, data.max_held_out, len(families) - 1), 1)])
        self.held_out = [item for name, item in zip(names, ordered, strict=True) if name in held]
        self.trained = [item for name, item in zip(names, ordered, strict=True) if name not in held]
        self.inputs = digest([item.content for item in ordered])
        self._check(enough=bool(self.trained and self.held_out))

    def as_recorded(self) -> dict[str, Any]:
        """The fields of a run's record that list episodes."""
        return {
            "trained": tuple(item.recording for item in self.trained),
            "held_out": tuple(item.recording for item in self.held_out),
            "left_out": tuple(self.left_out),
        }

    def drop_datasets(self, reasons: dict[str, str]) -> None:
        """By their names, before `split`."""
        for name, reason in reasons.items():
            self._record(name, LeftOut(dataset=name, episode_index=None, reason=reason))
        self.trained = [item for item in self.trained if item.episode.dataset.name not in reasons]

    def drop_broken(self, item: Demonstration, error: EpisodeError) -> None:
        self._break(item.episode, error)
        (self.held_out if item in self.held_out else self.trained).remove(item)
        self._check(enough=bool(self.trained and self.held_out))

    def _succeeded(self, episode: Episode) -> bool:
        try:
            label = own_label(episode)
        except EpisodeError as error:
            self._break(episode, error)
            return False
        if label is not None and not label.success:
            self._leave_out(episode, "it is labelled a failure")
        return label is None or label.success

    def _break(self, episode: Episode, error: EpisodeError) -> None:
        self._broken.append(f"{episode}: {error}")
        self._leave_out(episode, str(error))

    def _check(self, enough: bool) -> None:
        allowed = self._settings.data.max_broken_share
        if len(self._broken) > allowed * self._total or (self._broken and not enough):
            raise UserError(
                f"{len(self._broken)} of {self._total} episodes are unusable, and data.max_broken_share "
                f"allows {allowed:.0%}. The first is {self._broken[0]}. Repair them, or choose others with "
                "--episodes. `fdjax inspect` lists them all."
            )
        if not enough:
            raise UserError(
                "Training needs at least 2 different successful episodes, one of them to hold out. Give it "
                "more: 40 is a good start."
            )

    def _leave_out(self, episode: Episode, reason: str) -> None:
        entry = LeftOut(dataset=episode.dataset.name, episode_index=episode.meta.index, reason=reason)
        self._record(str(episode), entry)

    def _record(self, name: str, entry: LeftOut) -> None:
        self.left_out.append(entry)
        self._named += 1
        if self._named <= _NAMED_ON_SCREEN:
            _log.warning("Leaving out %s: %s.", name, entry.reason)
        elif self._named == _NAMED_ON_SCREEN + 1:
            _log.warning("More are left out. The run's run.json lists them all, with the reasons.")
