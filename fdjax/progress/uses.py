"""`progress detect` and `progress rank`: RoboFAPE's rules on the curves of a run's estimator."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike, failures, read_labels
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.progress.accuracy import Detection
from fdjax.progress.fitting import follow
from fdjax.progress.labelled import embed_ahead
from fdjax.progress.rules import Summary, quality
from fdjax.progress.table_files import check_ranking_folder, write_ranking
from fdjax.progress_bar import track
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runs.members import member_files, open_ensemble
from fdjax.runtime.plugins import Plugins
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.run import Run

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
    new = [item for item in judged if not item.seen and item.episode_index in known]
    failed = [not known[item.episode_index].success for item in new]
    return Detected(judged, Detection.of(failed, [bool(item.failure) for item in new]), unscored)


def rank_by_progress(
    run: RunLike,
    dataset: DatasetLike,
    out: str | Path,
    *,
    top: int | None = None,
    labels: LabelsLike | None = None,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Ranked:
    """Write ranking.csv into the folder `out`, and episodes.txt with the ids of the likely successes.

    With `top` it lists that many of the best, those first, and never a labelled failure.
    """
    if top is not None and top < 1:
        raise UserError(f"--top is {top}. Give a number of episodes.")
    opened = Run.open(run, overrides, plugins)
    scorer = BatchScorer(opened.required_camera_model())
    selected = scorer.select(dataset, episodes)
    check_ranking_folder(Path(out), selected[0].dataset.root)
    failed = failures(selected, labels)
    judged, unscored = _judge(scorer, selected)
    if not judged:
        raise UserError(
            f"No episode could be scored. For episode {unscored[0].episode_index}, {unscored[0].reason}."
        )
    scores = quality([item.summary for item in judged])
    order = np.argsort(-scores, kind="stable")
    judged, scores = tuple(judged[place] for place in order), scores[order]
    scored = opened.curves(selected[0].dataset, [item.episode_index for item in judged])
    curves = {curve.episode_index: curve for curve in scored}
    doubts = {item.episode_index: _doubt(item, curves[item.episode_index]) for item in judged} | failed
    ids = sorted((item.episode_index for item in judged), key=lambda index: bool(doubts[index]))
    chosen = {index for index in ids if not doubts[index]}
    if top is not None:
        chosen = set([index for index in ids if index not in failed][:top])
    rows = [
        {
            "rank": rank,
            "episode_index": item.episode_index,
            "chosen": item.episode_index in chosen,
            "score": score,
        }
        | asdict(item.summary)
        | {"failure": item.failure, "done": item.done, "doubt": doubts[item.episode_index], "task": item.task}
        for rank, (item, score) in enumerate(zip(judged, scores.tolist(), strict=True), start=1)
    ]
    paths = write_ranking(Path(out), pa.Table.from_pylist(rows), chosen)
    return Ranked(*paths, judged, tuple(scores), tuple(sorted(chosen)), unscored)


def _doubt(item: Judged, curve: Curve) -> str:
    """The published rule alone passes failures that end near the goal."""
    if item.failure:
        return f"it {item.failure}"
    if not item.done:
        return "it does not look done at its end"
    return "it raised an alarm" if curve.alarms is not None and curve.alarms.any() else ""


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
