"""Episodes with their outcomes, as the progress commands read them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fdjax.data.clips import tick_rows
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label, read_labels
from fdjax.errors import EpisodeError, UserError
from fdjax.pipeline.encoder import Encoder, Footage
from fdjax.progress_bar import track

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Take:
    episode: Episode
    success: bool


def takes_of(episodes: Sequence[Episode], labels: str | Path | None, all_successful: bool) -> list[Take]:
    if labels is not None and all_successful:
        raise UserError("Give --labels or --all-successful, not both.")
    dataset = episodes[0].dataset
    if all_successful:
        failed = [e.meta.index for e in episodes if (label := own_label(e)) and not label.success]
        if failed:
            raise UserError(
                f"{dataset} is given as all successful, but labels {len(failed)} of these episodes as "
                f"failures, such as {failed[:10]}. Use its own labels, or leave those out."
            )
        return [Take(episode, True) for episode in episodes]
    known = read_labels(episodes, labels)
    if known is None:
        raise UserError(
            f"{dataset} does not say which episodes succeeded. Give --labels, or --all-successful."
        )
    return [Take(episode, known[episode.meta.index].success) for episode in episodes]


def embed_ahead(encoder: Encoder, episodes: Sequence[Episode]) -> None:
    """Fill the latent cache in full batches. A broken episode shows its fault when it is read."""

    def footage(episode: Episode) -> list[Footage]:
        try:
            rows = tick_rows(episode, encoder.run.settings.model)
            return [Footage.of(episode, view, rows) for view in encoder.run.views]
        except EpisodeError:
            return []

    for _ in track(
        encoder.embed((None, footage(episode)) for episode in episodes), "Embedding", len(episodes)
    ):
        pass


def usable(takes: Sequence[Take], read: Callable[[Take], Result]) -> dict[Take, Result]:
    """What `read` gives for each. Broken episodes are left out, unless they are too many."""
    results: dict[Take, Result] = {}
    for count, take in enumerate(track(takes, "Reading episodes"), start=1):
        try:
            results[take] = read(take)
        except EpisodeError as error:
            allowed, broken = take.episode.dataset.settings.max_broken_share, count - len(results)
            if broken > allowed * len(takes) or broken == len(takes):
                raise UserError(
                    f"Cannot use {take.episode}: {error}. With it, more episodes are unusable than the "
                    f"{allowed:.0%} of data.max_broken_share. Repair them, or choose others with --episodes."
                ) from None
            _log.warning("Leaving out %s: %s.", take.episode, error)
    return results
