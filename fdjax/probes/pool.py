"""Labelled rollouts with a vector for each tick: what a probe learns from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from jaxtyping import Float

from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike, labelled, read_labels
from fdjax.data.rollouts import rows_at_rate, vectors_digest
from fdjax.data.splits import split_by_family
from fdjax.errors import EpisodeError, UserError
from fdjax.progress_bar import track
from fdjax.storage.files import digest

_log = logging.getLogger(__name__)

Item = TypeVar("Item", bound="Rollout")


@dataclass(frozen=True, eq=False)
class Rollout:
    task: str
    success: bool
    family: str
    """Shared by all that must stay on one side of a split: perturbed siblings, and copies of a recording."""
    vectors: Float[np.ndarray, "tick feature"]


@dataclass(frozen=True, eq=False)
class Recorded(Rollout):
    episode: Episode
    fingerprint: str
    states: Float[np.ndarray, "tick joint"]


def mean_and_deviation(
    episodes: Sequence[Float[np.ndarray, "_tick feature"]],
) -> tuple[Float[np.ndarray, "feature"], Float[np.ndarray, "feature"]]:
    """Over all their ticks, without a copy of them all."""
    ticks = sum(map(len, episodes))
    mean = np.sum([vectors.sum(axis=0, dtype=np.float64) for vectors in episodes], axis=0) / ticks
    squares = np.sum([np.square(vectors - mean).sum(axis=0) for vectors in episodes], axis=0)
    return mean, np.sqrt(squares / ticks)


class Pool:
    """Those that can be used, each once. Refuses to go on if too many are broken."""

    def __init__(
        self, groups: Sequence[Sequence[Episode]], files: Sequence[LabelsLike | None], features: str
    ) -> None:
        """`groups` has the episodes of each dataset, and `files` its labels, unless they are its own."""
        self.left_out: list[tuple[Episode, str]] = []
        self._features = features
        for group in groups:
            group[0].dataset.check_vectors(features)
        labelled = [
            pair for group, file in zip(groups, files, strict=True) for pair in _outcomes(group, file)
        ]
        read = [self._read(*pair) for pair in track(labelled, "Reading the features")]
        allowed = groups[0][0].dataset.settings.max_broken_share
        if len(self.left_out) > allowed * len(labelled) or not any(read):
            episode, reason = self.left_out[0]
            raise UserError(
                f"{len(self.left_out)} of {len(labelled)} episodes are unusable, and data.max_broken_share "
                f"allows {allowed:.0%}. The first is {episode}: {reason}. Repair them, or choose others with "
                "--episodes."
            )
        self.rollouts = self._distinct([rollout for rollout in read if rollout])

    def _read(self, episode: Episode, success: bool) -> Recorded | None:
        try:
            rows = rows_at_rate(episode)
            vectors, fingerprint = (
                episode.vectors(self._features)[rows],
                episode.fingerprint([self._features]),
            )
            if not np.isfinite(vectors).all():
                raise EpisodeError(f"{self._features} is not finite")
            family, states = episode.meta.family or fingerprint, episode.rows().states[rows]
            return Recorded(episode.meta.task, success, family, vectors, episode, fingerprint, states)
        except EpisodeError as error:
            self._leave_out(episode, str(error))
            return None

    def _distinct(self, rollouts: list[Recorded]) -> list[Recorded]:
        first = rollouts[0]
        distinct: dict[tuple[str, str], Recorded] = {}
        for rollout in rollouts:
            if rollout.vectors.shape[1] != first.vectors.shape[1]:
                raise UserError(
                    f"{self._features} has {first.vectors.shape[1]} numbers in {first.episode}, but "
                    f"{rollout.vectors.shape[1]} in {rollout.episode}. Record one layer of one policy in all."
                )
            known = distinct.setdefault((rollout.fingerprint, vectors_digest(rollout.vectors)), rollout)
            if known is not rollout:
                self._leave_out(rollout.episode, f"it is a duplicate of {known.episode}")
        # The order depends on the content, so renaming or renumbering the episodes changes nothing.
        return [distinct[key] for key in sorted(distinct)]

    def _leave_out(self, episode: Episode, reason: str) -> None:
        _log.warning("Leaving out %s: %s.", episode, reason)
        self.left_out.append((episode, reason))


def _outcomes(episodes: Sequence[Episode], file: LabelsLike | None) -> list[tuple[Episode, bool]]:
    labels = read_labels(episodes, file)
    if labels is None:
        raise UserError(
            f"{episodes[0].dataset} does not say which episodes succeeded, and a probe learns from "
            "successes and failures. Give --labels FILE."
        )
    return labelled(episodes, labels)


def split(rollouts: Sequence[Item], share: float, seed: int) -> tuple[list[Item], list[Item]]:
    """Those to train on, and those to hold out."""
    return split_by_family(
        rollouts, share, lambda item: item.family, partial(digest, seed), lambda item: item.success
    )
