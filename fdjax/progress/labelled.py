"""Episodes with their outcomes, as the progress commands read them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike, labelled, own_label, read_labels
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError, UserError
from fdjax.progress_bar import track
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.encoder import Encoder

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class LabelledEpisode:
    episode: Episode
    success: bool


def with_outcomes(
    episodes: Sequence[Episode], labels: LabelsLike | None, all_successful: bool
) -> list[LabelledEpisode]:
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
        return [LabelledEpisode(episode, True) for episode in episodes]
    known = read_labels(episodes, labels)
    if known is None:
        raise UserError(
            f"{dataset} does not say which episodes succeeded. Give --labels, or --all-successful."
        )
    return [LabelledEpisode(*pair) for pair in labelled(episodes, known)]


def embed_ahead(encoder: Encoder, episodes: Sequence[Episode]) -> None:
    """Fill the latent cache in full batches. A broken episode shows its fault when it is read."""

    def camera_frames(episode: Episode) -> list[CameraFrames]:
        try:
            rows = tick_rows(episode, encoder.run.settings.model)
            return [CameraFrames.of(episode, view, rows) for view in encoder.run.views]
        except EpisodeError:
            return []

    for _ in track(
        encoder.embed((None, camera_frames(episode)) for episode in episodes), "Embedding", len(episodes)
    ):
        pass


def usable(
    labelled_episodes: Sequence[LabelledEpisode], read: Callable[[LabelledEpisode], Result]
) -> dict[LabelledEpisode, Result]:
    """What `read` gives for each. Broken episodes are left out, unless they are too many."""
    results: dict[LabelledEpisode, Result] = {}
    for count, each in enumerate(track(labelled_episodes, "Reading episodes"), start=1):
        try:
            results[each] = read(each)
        except EpisodeError as error:
            allowed, broken = each.episode.dataset.settings.max_broken_share, count - len(results)
            if broken > allowed * len(labelled_episodes) or broken == len(labelled_episodes):
                raise UserError(
                    f"Cannot use {each.episode}: {error}. With it, more episodes are unusable than the "
                    f"{allowed:.0%} of data.max_broken_share. Repair them, or choose others with --episodes."
                ) from None
            _log.warning("Leaving out %s: %s.", each.episode, error)
    return results
