"""Which episodes a training run uses, which it holds out, and which it leaves out and why."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from fdjax.config.data import DataSettings
from fdjax.config.settings import Settings
from fdjax.data.collection import Omission
from fdjax.data.episodes import Episode
from fdjax.data.inspection.odd_rows import odd_rows
from fdjax.data.labels import failure, own_label
from fdjax.data.splits import families, split_by_family
from fdjax.errors import EpisodeError, UserError
from fdjax.runs.record import LeftOut
from fdjax.stages.survey import Demonstration, survey
from fdjax.storage.files import digest

_log = logging.getLogger(__name__)

_NAMED_ON_SCREEN = 20


@dataclass(frozen=True)
class Selection:
    """Keeps count of the episodes that drop out, and stops training when too many are broken."""

    settings: DataSettings
    total: int
    """How many episodes there were to choose from."""
    trained: tuple[Demonstration, ...] = ()
    held_out: tuple[Demonstration, ...] = ()
    omitted: tuple[LeftOut, ...] = ()
    """By the datasets' metadata, which has been reported."""
    dropped: tuple[LeftOut, ...] = ()
    broken: tuple[str, ...] = ()
    inputs: str = ""
    """A digest of the frames and joints, from `split` on."""

    @classmethod
    def of(
        cls, groups: Sequence[Sequence[Episode]], settings: Settings, omitted: Iterable[Omission] = ()
    ) -> Self:
        """All that are usable count as trained on, until `split`."""
        unusable: list[tuple[Episode, str | EpisodeError]] = []
        successes: list[list[Episode]] = [[] for _ in groups]
        for group, kept in zip(groups, successes, strict=True):
            for episode in group:
                if (objection := _objection(episode)) is None:
                    kept.append(episode)
                else:
                    unusable.append((episode, objection))
        unique: dict[str, Demonstration] = {}
        for episode, found in survey(successes, settings):
            if isinstance(found, EpisodeError):
                unusable.append((episode, found))
            elif (first := unique.setdefault(found.content, found)) is not found:
                unusable.append((episode, f"it is a duplicate of {first.episode}"))
        for items in families(list(unique.values()), lambda item: item.episode.dataset.name).values():
            for item, reason in zip(items, odd_rows([item.traits for item in items]), strict=True):
                if reason:
                    unusable.append((unique.pop(item.content).episode, EpisodeError(reason)))
        # The order depends on the content, so renaming or renumbering the episodes changes nothing.
        ordered = sorted(
            unique.values(), key=lambda item: (digest(settings.seed, item.fingerprint), item.content)
        )
        listed = (
            LeftOut(dataset=item.dataset, episode_index=item.episode_index, reason=item.reason)
            for item in omitted
        )
        selection = cls(settings.data, sum(map(len, groups)), tuple(ordered), omitted=tuple(listed))
        return selection._noting(unusable)._checked(enough=bool(ordered))

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        return self.omitted + self.dropped

    def split(self, seen: Collection[str] = ()) -> Self:
        """Copies of a recording, such as two encodings, and the rollouts of one family share a side.

        Those that the starting weights have `seen` are the last to be held out.
        """
        data, used = self.settings, {item.family for item in self.trained if item.fingerprint in seen}
        trained, held_out = split_by_family(
            self.trained,
            data.held_out_share,
            lambda item: item.family,
            used.__contains__,
            at_most=data.max_held_out,
        )
        inputs = digest([item.content for item in self.trained])
        split = replace(self, trained=tuple(trained), held_out=tuple(held_out), inputs=inputs)
        return split._checked(enough=bool(trained and held_out))

    def as_recorded(self) -> dict[str, Any]:
        """The fields of a run's record that list episodes."""
        return {
            "trained": tuple(item.recording for item in self.trained),
            "held_out": tuple(item.recording for item in self.held_out),
            "left_out": self.left_out,
        }

    def without_datasets(self, reasons: dict[str, str]) -> Self:
        """By their names, before `split`."""
        kept = tuple(item for item in self.trained if item.episode.dataset.name not in reasons)
        entries = [
            (name, LeftOut(dataset=name, episode_index=None, reason=why)) for name, why in reasons.items()
        ]
        return replace(self, trained=kept)._dropping(entries)

    def without_broken(self, item: Demonstration, error: EpisodeError) -> Self:
        trained, held_out = (
            tuple(each for each in side if each is not item) for side in (self.trained, self.held_out)
        )
        rest = replace(self, trained=trained, held_out=held_out)._noting([(item.episode, error)])
        return rest._checked(enough=bool(trained and held_out))

    def _noting(self, unusable: Sequence[tuple[Episode, str | EpisodeError]]) -> Self:
        broken = (f"{episode}: {why}" for episode, why in unusable if isinstance(why, EpisodeError))
        entries = [
            (
                str(episode),
                LeftOut(dataset=episode.dataset.name, episode_index=episode.meta.index, reason=str(why)),
            )
            for episode, why in unusable
        ]
        return replace(self, broken=(*self.broken, *broken))._dropping(entries)

    def _dropping(self, entries: Sequence[tuple[str, LeftOut]]) -> Self:
        for count, (name, entry) in enumerate(entries, start=len(self.dropped)):
            if count < _NAMED_ON_SCREEN:
                _log.warning("Leaving out %s: %s.", name, entry.reason)
            elif count == _NAMED_ON_SCREEN:
                _log.warning("More are left out. The run's run.json lists them all, with the reasons.")
        return replace(self, dropped=(*self.dropped, *(entry for _, entry in entries)))

    def _checked(self, enough: bool) -> Self:
        allowed = self.settings.max_broken_share
        if len(self.broken) > allowed * self.total or (self.broken and not enough):
            raise UserError(
                f"{len(self.broken)} of {self.total} episodes are unusable, and data.max_broken_share "
                f"allows {allowed:.0%}. The first is {self.broken[0]}. Repair them, or choose others with "
                "--episodes. `fdjax inspect` lists them all."
            )
        if not enough:
            raise UserError(
                "Training needs at least 2 different successful episodes, one of them to hold out. Give it "
                "more: 40 is a good start."
            )
        return self


def _objection(episode: Episode) -> str | EpisodeError | None:
    try:
        label = own_label(episode)
    except EpisodeError as error:
        return error
    return failure(episode, label)
