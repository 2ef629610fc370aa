"""`progress detect` and `progress rank`: RoboFAPE's rules on the curves of a run's estimator."""

import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fdjax.config.loading import Overrides
from fdjax.data.episodes import DatasetLike, Episode
from fdjax.data.labels import LabelsLike, read_labels
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Unscored
from fdjax.progress.accuracy import Detection
from fdjax.progress.fitting import follow
from fdjax.progress.labelled import embed_ahead
from fdjax.progress.rules import Summary, quality
from fdjax.progress.table_files import check_replaceable, write_table
from fdjax.progress_bar import track
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runs.members import member_files, open_ensemble
from fdjax.runtime.plugins import Plugins
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.storage.files import check_outside, read_text, write_text

_RANKING, _LIST = "ranking.csv", "episodes.txt"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    episode_index: int
    task: str
    failure: str
    """Why the published rule calls it a failure; empty if it does not."""
    summary: Summary
    done: bool
    """At its last frame."""
    seen: bool
    """Whether it, or a sibling, trained the estimator or chose its checkpoint."""


@dataclass(frozen=True)
class Detected:
    episodes: tuple[Judged, ...]
    detection: Detection | None
    """Over the episodes that the estimator has not seen. None without labels."""
    unscored: tuple[Unscored, ...]


@dataclass(frozen=True)
class Ranked:
    ranking_path: Path
    list_path: Path | None
    """None if no episode is chosen."""
    episodes: tuple[Judged, ...]
    """The best first."""
    scores: tuple[float, ...]
    chosen: tuple[int, ...]
    unscored: tuple[Unscored, ...]


def detect_by_progress(
    run: RunLike,
    dataset: DatasetLike,
    *,
    labels: LabelsLike | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Detected:
    """Judge whole episodes by the published rule. It has no calibration, and no bound on false alarms."""
    scorer = BatchScorer(RunFolder.open(run, overrides, plugins).required_camera_model())
    chosen = scorer.select(dataset, episodes)
    known = read_labels(chosen, labels)
    judged, unscored = _judge(scorer, chosen)
    if known is None:
        return Detected(judged, None, unscored)
    new = [item for item in judged if not item.seen]
    failed = [not known[item.episode_index].success for item in new]
    return Detected(judged, Detection.of(failed, [bool(item.failure) for item in new]), unscored)


def rank_by_progress(
    run: RunLike,
    dataset: DatasetLike,
    out: str | Path,
    *,
    top: int | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Ranked:
    """Write ranking.csv into the folder `out`, and episodes.txt with the ids of the `top` best.

    Without `top`, it lists all that the published rule does not call failures.
    """
    if top is not None and top < 1:
        raise UserError(f"--top is {top}. Give a number of episodes.")
    scorer = BatchScorer(RunFolder.open(run, overrides, plugins).required_camera_model())
    ranking, listing = Path(out) / _RANKING, Path(out) / _LIST
    selected = scorer.select(dataset, episodes)
    check_outside(ranking, selected[0].dataset.root)
    check_replaceable(ranking, ("rank", "episode_index", "net_progress"))
    if listing.exists() and not (ranking.exists() and re.fullmatch(r"\[[0-9,]+\]\s*", read_text(listing))):
        raise UserError(f"{listing} exists, and would be lost. Move it, or give --out another folder.")
    judged, unscored = _judge(scorer, selected)
    if not judged:
        raise UserError(
            f"No episode could be scored. For episode {unscored[0].episode_index}, {unscored[0].reason}."
        )
    scores = quality([item.summary for item in judged])
    order = np.argsort(-scores, kind="stable")
    judged, scores = tuple(judged[place] for place in order), scores[order]
    best = [item for item in judged if not item.failure] if top is None else judged[:top]
    chosen = {item.episode_index for item in best}
    rows = [
        {
            "rank": rank,
            "episode_index": item.episode_index,
            "chosen": item.episode_index in chosen,
            "score": score,
        }
        | asdict(item.summary)
        | {"failure": item.failure, "done": item.done, "task": item.task}
        for rank, (item, score) in enumerate(zip(judged, scores.tolist(), strict=True), start=1)
    ]
    write_table(ranking, pa.Table.from_pylist(rows))
    if chosen:
        write_text(listing, f"[{','.join(map(str, sorted(chosen)))}]\n")
    else:
        listing.unlink(missing_ok=True)
    return Ranked(
        ranking, listing if chosen else None, judged, tuple(scores), tuple(sorted(chosen)), unscored
    )


def _judge(
    scorer: BatchScorer, episodes: Sequence[Episode]
) -> tuple[tuple[Judged, ...], tuple[Unscored, ...]]:
    run = scorer.run
    ensemble = open_ensemble(run, member_files(run), None)
    if (estimator := ensemble.members.get("progress")) is None:
        raise UserError(f"{run.folder} has no progress estimator. Add one with `fdjax progress train`.")
    seen, judged, unscored = set(ensemble.cards["progress"].seen), [], []
    embed_ahead(scorer.encoder, episodes)
    for episode in track(episodes, "Estimating progress"):
        try:
            followed = follow(estimator, scorer, episode)
        except EpisodeError as error:
            _log.warning("Cannot score %s: %s.", episode, error)
            unscored.append(Unscored(episode.meta.index, str(error)))
            continue
        summary, known = (
            Summary.of(followed.progress),
            not seen.isdisjoint((episode.fingerprint(run.views), episode.meta.family)),
        )
        meta, done = episode.meta, bool(followed.done[-1])
        judged.append(Judged(meta.index, meta.task, summary.failure, summary, done, known))
    return tuple(judged), tuple(unscored)
