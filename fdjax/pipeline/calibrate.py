"""`calibrate`: a threshold from the peaks of successful rollouts."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import beta

from fdjax.config.loading import Overrides
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label, read_labels
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.pipeline.calibration import ANY_TASK, Calibration, store_calibration
from fdjax.pipeline.run import Recording, Run, open_run
from fdjax.pipeline.scorer import Scorer
from fdjax.runtime.conformal import Threshold, conformal_rank, episodes_needed, outlying_peaks

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskThreshold:
    task: str
    """Empty if the threshold serves every task."""
    threshold: Threshold
    false_alarm_range: tuple[float, float]
    """Where this threshold's true false-alarm rate lies, with 90% probability."""
    suspects: tuple[int, ...]
    """Episodes whose peak is far above the rest."""


@dataclass(frozen=True)
class Calibrated:
    alpha: float
    band: bool
    thresholds: tuple[TaskThreshold, ...]


def calibrate(
    run: str | Path,
    dataset: str | Path,
    *,
    labels: str | Path | None = None,
    all_successful: bool = False,
    alpha: float = 0.05,
    per_task: bool = False,
    band: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
) -> Calibrated:
    """Store a threshold that at most `alpha` of the successes like these will cross.

    The successes come from `labels`, from the dataset's own labels, or from `all_successful`.
    """
    if not 0 < alpha < 1:
        raise UserError(f"--alpha is {alpha}, but must lie between 0 and 1. For 5% false alarms, write 0.05.")
    scorer = Scorer(open_run(run, overrides))
    chosen = scorer.select(dataset, episodes)
    recordings = _unseen(_successes(chosen, labels, all_successful), scorer.run)
    groups: dict[str, list[Episode]] = {episode.meta.task if per_task else ANY_TASK: [] for episode in chosen}
    for episode in recordings.values():
        groups[episode.meta.task if per_task else ANY_TASK].append(episode)
    for task, group in groups.items():
        if len(group) < episodes_needed(alpha, band):
            raise UserError(
                f"At --alpha {alpha:g} a {'band' if band else 'threshold'} needs "
                f"{episodes_needed(alpha, band)} different successes, but there are "
                f"{len(group)}{f' of {task!r}' if task else ''}. Record more, or raise --alpha."
            )
    calibration, results = fit_calibration(scorer, recordings, alpha, band, per_task)
    store_calibration(scorer.run, calibration)
    return Calibrated(alpha, band, results)


def fit_calibration(
    scorer: Scorer, recordings: dict[str, Episode], alpha: float, band: bool, per_task: bool
) -> tuple[Calibration, tuple[TaskThreshold, ...]]:
    """From successes by their fingerprints."""
    curves: dict[str, list[Curve]] = defaultdict(list)
    for result in scorer.score_all(list(recordings.values())):
        if isinstance(result, Unscored):
            raise _unusable(result.episode_index, result.reason)
        if not np.isfinite(result.curve.peak):
            raise _unusable(result.curve.episode_index, "its score is not finite")
        curves[result.curve.task if per_task else ANY_TASK].append(result.curve)
    results = tuple(_threshold(task, group, alpha, band) for task, group in curves.items())
    calibration = Calibration(
        made_with=scorer.made_with,
        scales=scorer.readout.scales,
        alpha=alpha,
        band=band,
        per_task=per_task,
        thresholds={result.task: result.threshold for result in results},
        episodes=tuple(Recording.of(episode, fingerprint) for fingerprint, episode in recordings.items()),
        source=str(next(iter(recordings.values())).dataset.root.resolve()),
    )
    return calibration, results


def _successes(episodes: Sequence[Episode], file: str | Path | None, all_successful: bool) -> list[Episode]:
    if all_successful and file is not None:
        raise UserError("Give --labels or --all-successful, not both.")
    if all_successful:
        failed = [
            episode.meta.index for episode in episodes if (label := own_label(episode)) and not label.success
        ]
        if failed:
            raise UserError(
                f"The dataset's own labels mark {len(failed)} of these episodes as failed, such as "
                f"{failed[:10]}. Drop --all-successful to take its successes, or give --labels."
            )
        return list(episodes)
    labels = read_labels(episodes, file)
    if labels is None:
        raise UserError(
            "The dataset does not say which episodes succeeded, and one failure among them would silence the "
            "detector. Give --labels FILE, or --all-successful if you have checked every one."
        )
    return [episode for episode in episodes if labels[episode.meta.index].success]


def _unseen(episodes: Sequence[Episode], run: Run) -> dict[str, Episode]:
    """By fingerprint. A duplicate is no second sample, and counts once."""
    found: dict[str, Episode] = {}
    for episode in episodes:
        try:
            first = found.setdefault(episode.fingerprint(run.views), episode)
        except EpisodeError as error:
            raise _unusable(episode.meta.index, str(error)) from None
        if first is not episode:
            _log.warning(
                "Episode %d is a duplicate of episode %d, and counts once.",
                episode.meta.index,
                first.meta.index,
            )
    if used := [episode.meta.index for fingerprint, episode in found.items() if fingerprint in run.seen]:
        raise UserError(
            f"{len(used)} of these episodes, such as {used[:10]}, were used to train or scale this run, so "
            "their scores are too low for a threshold. Calibrate on other rollouts; --episodes chooses them."
        )
    return found


def _unusable(index: int, reason: str) -> UserError:
    return UserError(
        f"Cannot calibrate on episode {index}: {reason}. Repair it, or leave it out with --episodes."
    )


def _threshold(task: str, curves: Sequence[Curve], alpha: float, band: bool) -> TaskThreshold:
    threshold = (Threshold.band if band else Threshold.constant)([curve.scores for curve in curves], alpha)
    rank = conformal_rank(threshold.count, alpha)
    low, high = beta.interval(0.9, threshold.count + 1 - rank, rank)
    suspects = tuple(
        curves[index].episode_index for index in outlying_peaks([curve.peak for curve in curves])
    )
    return TaskThreshold(task, threshold, (float(low), float(high)), suspects)
