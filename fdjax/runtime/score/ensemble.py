"""The world model and the members as one score: the largest of them, each on its own scale."""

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
from .scales import Scale

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

WORLD_MODEL = "world model"
UNSCALED = Scale(0.0, 1.0)

_log = logging.getLogger("fdjax_runtime")


class Fused(NamedTuple):
    scores: Float[np.ndarray, "step"]
    channels: dict[str, Float[np.ndarray, "step"]]
    """The camera model's, and each member that has a vote, scaled. The score is the largest."""
    top: tuple[str, ...]
    """At each step, the one that gave the score."""
    progress: Float[np.ndarray, "step"] | None
    done: Bool[np.ndarray, "step"] | None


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

    def fuse(
        self, members: Mapping[str, MemberScores], camera: Mapping[str, Float[np.ndarray, "_step"]]
    ) -> Fused:
        """Over the last steps, for which all have a value. A step's score is NaN if any vote is."""
        scaled = {
            name: (values - centre) / unit
            for voter, (centre, unit) in self.votes.items()
            for name, values in (camera if voter == WORLD_MODEL else {voter: members[voter].values}).items()
        }
        steps, names = min(map(len, scaled.values())), list(scaled)
        levels = np.stack([values[-steps:] for values in scaled.values()])
        top = tuple(names[place] for place in levels.argmax(axis=0))
        fused = Fused(levels.max(axis=0), dict(zip(names, levels, strict=True)), top, None, None)
        for _, progress, done in members.values():
            if progress is not None and done is not None:
                return fused._replace(progress=progress[-steps:], done=done[-steps:])
        return fused


class EnsembleState:
    """A ensemble's members over one episode. One without a vote drops out where it cannot follow."""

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
