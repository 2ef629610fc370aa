"""`calibrate`: a threshold from the peaks of successful rollouts."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import beta

from fdjax.config.loading import Overrides
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label, read_labels
from fdjax.data.rollouts import is_perturbed
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.alpha_sweep import ALPHAS
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.runs.calibration import ANY_TASK, Calibration, store_calibration
from fdjax.runs.folder import Recording, open_run
from fdjax.runs.members import is_probe
from fdjax.runtime.score.conformal import (
    Threshold,
    check_alpha,
    conformal_rank,
    episodes_needed,
    outlying_peaks,
)
from fdjax.scoring.scorer import Scorer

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


@dataclass
class _Sample:
    band: bool
    curves: list[Curve] = field(default_factory=list)
    families: list[str] = field(default_factory=list)

    def threshold(self, alpha: float) -> Threshold:
        fit = Threshold.band if self.band else Threshold.constant
        return fit([curve.scores for curve in self.curves], alpha, self.families)

    def sweep(self) -> tuple[float, ...]:
        enough = len(set(self.families)) >= episodes_needed(min(ALPHAS), self.band)
        return tuple(self.threshold(alpha).height for alpha in ALPHAS) if enough else ()


def calibrate(
    run: str | Path,
    dataset: str | Path,
    *,
    labels: str | Path | None = None,
    all_successful: bool = False,
    alpha: float = 0.05,
    per_task: bool = False,
    band: bool | None = None,
    unperturbed: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
) -> Calibrated:
    """Store a threshold that at most `alpha` of the successes like these will cross.

    The successes come from `labels`, from the dataset's own labels, or from `all_successful`. A `band` is the
    default for a probe alone. `unperturbed` leaves out the perturbed rollouts of a contrast set.
    """
    check_alpha(alpha)
    scorer = Scorer(open_run(run, overrides))
    band = is_probe(scorer.run) if band is None else band
    chosen = without_demonstrations(scorer.select(dataset, episodes))
    found = successes(chosen, labels, all_successful)
    recordings = unseen([episode for episode in found if not (unperturbed and is_perturbed(episode))], scorer)
    groups: dict[str, list[str]] = {episode.meta.task if per_task else ANY_TASK: [] for episode in chosen}
    for fingerprint, episode in recordings.items():
        groups[episode.meta.task if per_task else ANY_TASK].append(episode.meta.family or fingerprint)
    for task, families in groups.items():
        if (count := len(set(families))) < episodes_needed(alpha, band):
            raise UserError(
                f"At --alpha {alpha:g} a {'band' if band else 'threshold'} needs "
                f"{episodes_needed(alpha, band)} different successes, but there are "
                f"{count}{f' of {task!r}' if task else ''}"
                f"{', since siblings count as one' if count < len(families) else ''}. Record more, or raise "
                "--alpha."
            )
    calibration, results = fit_calibration(scorer, recordings, alpha, band, per_task)
    store_calibration(scorer.run, calibration)
    return Calibrated(alpha, band, results)


def fit_calibration(
    scorer: Scorer, recordings: dict[str, Episode], alpha: float, band: bool, per_task: bool
) -> tuple[Calibration, tuple[TaskThreshold, ...]]:
    """From successes by their fingerprints."""
    samples: dict[str, _Sample] = defaultdict(partial(_Sample, band))
    scored = scorer.score_all(list(recordings.values()))
    for fingerprint, result in zip(recordings, scored, strict=True):
        if isinstance(result, Unscored):
            raise _unusable(result.episode_index, result.reason)
        if not np.isfinite(result.curve.peak):
            raise _unusable(result.curve.episode_index, "its score is not finite")
        sample = samples[result.curve.task if per_task else ANY_TASK]
        sample.curves.append(result.curve)
        sample.families.append(result.episode.meta.family or fingerprint)
    results = tuple(_threshold(task, sample, alpha) for task, sample in samples.items())
    calibration = Calibration(
        made_with=scorer.made_with,
        scales=scorer.scales,
        alpha=alpha,
        band=band,
        per_task=per_task,
        thresholds={result.task: result.threshold for result in results},
        episodes=tuple(Recording.of(episode, fingerprint) for fingerprint, episode in recordings.items()),
        source=next(iter(recordings.values())).dataset.location,
        sweep={task: sample.sweep() for task, sample in samples.items()},
    )
    return calibration, results


def successes(episodes: Sequence[Episode], file: str | Path | None, all_successful: bool) -> list[Episode]:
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


def unseen(episodes: Sequence[Episode], scorer: Scorer) -> dict[str, Episode]:
    """By fingerprint. A duplicate is no second sample, and counts once."""
    found: dict[str, Episode] = {}
    used = []
    for episode in episodes:
        try:
            first = found.setdefault(episode.fingerprint(scorer.run.views), episode)
            if first is episode and scorer.has_seen(episode):
                used.append(episode)
        except EpisodeError as error:
            raise _unusable(episode.meta.index, str(error)) from None
        if first is not episode:
            _log.warning(
                "Episode %d is a duplicate of episode %d, and counts once.",
                episode.meta.index,
                first.meta.index,
            )
    if used:
        examples = [episode.meta.index for episode in used[:10]]
        siblings = ", or their siblings," if any(episode.meta.family for episode in used) else ","
        raise UserError(
            f"{len(used)} of these episodes, such as {examples}{siblings} were used to train or scale this "
            "run, so their scores are too low for a threshold. Choose other rollouts with --episodes."
        )
    return found


def _unusable(index: int, reason: str) -> UserError:
    return UserError(
        f"Cannot calibrate on episode {index}: {reason}. Repair it, or leave it out with --episodes."
    )


def _threshold(task: str, sample: _Sample, alpha: float) -> TaskThreshold:
    threshold, curves = sample.threshold(alpha), sample.curves
    rank = conformal_rank(threshold.count, alpha)
    low, high = beta.interval(0.9, threshold.count + 1 - rank, rank)
    suspects = tuple(
        curves[index].episode_index for index in outlying_peaks([curve.peak for curve in curves])
    )
    return TaskThreshold(task, threshold, (float(low), float(high)), suspects)
