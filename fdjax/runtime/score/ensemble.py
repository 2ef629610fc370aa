"""The world model and the members as one set of levels, each on its own scale."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..verdict import Fault
from .members import Card, Member, MemberScores, Ticks, read_member
from .probe import Probe
from .progress import ProgressEstimator
from .reading import Reading
from .scales import Scale

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

WORLD_MODEL = "world model"
UNSCALED = Scale(0.0, 1.0)

_log = logging.getLogger("fdjax_runtime")


class Fused(NamedTuple):
    levels: dict[str, Float[np.ndarray, "step"]]
    """The camera model's, and each member that has a vote, scaled."""
    progress: Float[np.ndarray, "step"] | None
    done: Bool[np.ndarray, "step"] | None
    """A progress estimator's word comes before the camera model's."""


class Ensemble:
    """`votes` has the scale of each that joins the score. Any other member only tells the progress."""

    def __init__(self, files: Mapping[str, Path], votes: Mapping[str, Scale]) -> None:
        self.files, self.votes = files, votes
        self.cards: dict[str, Card] = {}
        self.members: dict[str, Member] = {}
        for name, path in files.items():
            self.cards[name], tensors = read_member(path)
            self.members[name] = _member(self.cards[name], tensors)
        self.features = tuple(dict.fromkeys(name for card in self.cards.values() for name in card.features))

    def names(self, camera: Iterable[str]) -> list[str]:
        """Of the fused channels, given the camera model's."""
        return [name for voter in self.votes for name in (camera if voter == WORLD_MODEL else [voter])]

    def fuse(self, members: Mapping[str, MemberScores], camera: Reading | None) -> Fused:
        """Over the last steps, for which all have a value."""
        own, _, done = camera or Reading({}, {})
        scaled = {
            name: (values - centre) / unit
            for voter, (centre, unit) in self.votes.items()
            for name, values in (own if voter == WORLD_MODEL else {voter: members[voter].values}).items()
        }
        steps = min(map(len, scaled.values()))
        levels = {name: values[-steps:] for name, values in scaled.items()}
        for member in members.values():
            if member.progress is not None and member.done is not None:
                return Fused(levels, member.progress[-steps:], member.done[-steps:])
        return Fused(levels, None, done)


class EnsembleState:
    """An ensemble's members over one episode. One without a vote drops out where it cannot follow."""

    def __init__(self, ensemble: Ensemble, task: str) -> None:
        self._votes = ensemble.votes
        self._watches = {name: member.watch(task) for name, member in ensemble.members.items()}

    def member_scores(self, ticks: Ticks) -> dict[str, MemberScores]:
        found = {}
        for name, watch in list(self._watches.items()):
            try:
                found[name] = watch(ticks)
            except Fault as fault:
                if name in self._votes:
                    raise
                del self._watches[name]
                _log.warning("This episode gets no %s: %s", name, fault)
        return found


def _member(card: Card, tensors: Mapping[str, np.ndarray]) -> Member:
    return (Probe if card.kind == "probe" else ProgressEstimator)(card.settings, tensors)
