"""`calibrate`: a threshold from the peaks of successful rollouts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from fdjax.commands.coverage import Coverage, coverage_of, culprits
from fdjax.commands.soundness import check_sound
from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.demonstrations import without_demonstrations
from fdjax.data.episodes import Episode
from fdjax.data.interventions import intervention
from fdjax.data.labels import LabelsLike, labelled, own_label, read_labels
from fdjax.data.rollouts import is_perturbed
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.alpha_sweep import ALPHAS
from fdjax.evaluation.curves import Unscored
from fdjax.runs.calibration import CalibrationRecord, store_calibration
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runs.record import Recording
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.calibration import ANY_TASK, Calibration, Success, by_task, check_enough, suspects
from fdjax.runtime.score.conformal import (
    Threshold,
    check_alpha,
    conformal_rank,
    episodes_needed,
)
from fdjax.scoring.compatibility import rig_of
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
    coverage: Coverage | None
    """What it catches of faults injected into the successes. Only a pooled score is tried so."""


def calibrate(
    run: RunLike,
    dataset: DatasetLike,
    *,
    labels: LabelsLike | None = None,
    all_successful: bool = False,
    alpha: float = 0.05,
    per_task: bool = False,
    band: bool | None = None,
    unperturbed: bool = False,
    allow_blind: bool = False,
    allow_mismatch: bool = False,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Calibrated:
    """Store a threshold that at most `alpha` of the successes like these will cross.

    The successes come from `labels`, from the dataset's own labels, or from `all_successful`. A `band` is the
    default for a probe alone. `unperturbed` leaves out the perturbed rollouts of a contrast set. A
    threshold that injected faults show to be blind is refused, unless `allow_blind`. So are rollouts whose
    camera or joints are broken or not as in training, unless `allow_mismatch`.
    """
    check_alpha(alpha)
    scorer = Scorer(RunFolder.open(run, overrides, plugins))
    band = scorer.camera is None if band is None else band
    chosen = without_demonstrations(scorer.select(dataset, episodes))
    found = successes(chosen, labels, all_successful)
    recordings = unseen([episode for episode in found if not (unperturbed and is_perturbed(episode))], scorer)
    groups: dict[str, list[str]] = {episode.meta.task if per_task else ANY_TASK: [] for episode in chosen}
    for fingerprint, episode in recordings.items():
        groups[episode.meta.task if per_task else ANY_TASK].append(episode.meta.family or fingerprint)
    for task, families in groups.items():
        check_enough(families, task, alpha, band, "different successes", "Record more, or raise --alpha.")
    record, result = fit_calibration(scorer, recordings, alpha, band, per_task, allow_blind, allow_mismatch)
    store_calibration(scorer.run, record)
    return result


def fit_calibration(
    scorer: Scorer,
    recordings: dict[str, Episode],
    alpha: float,
    band: bool,
    per_task: bool,
    allow_blind: bool,
    allow_mismatch: bool,
) -> tuple[CalibrationRecord, Calibrated]:
    """From successes by their fingerprints."""
    scored = []
    for fingerprint, result in zip(recordings, scorer.score_all(list(recordings.values())), strict=True):
        if isinstance(result, Unscored):
            raise _unusable(result.episode_index, result.reason)
        meta = result.episode.meta
        if not np.isfinite(result.curve.peak):
            raise _unusable(meta.index, "its score is not finite")
        levels = result.curve.channels if result.curve.pooled else {}
        scored.append(Success(meta.index, meta.task, meta.family or fingerprint, result.curve.scores, levels))
    if scorer.camera and not allow_mismatch:
        check_sound(scorer.camera, list(recordings.values()))
    calibration, groups = Calibration.fit(scored, alpha, band, per_task), by_task(scored, per_task)
    coverage, dataset = None, next(iter(recordings.values())).dataset
    if scorer.camera and scorer.camera.readout.pooled:
        coverage = coverage_of(scorer.camera, list(recordings.values()), scored, calibration)
        if coverage.blind and not allow_blind:
            raise UserError(
                f"{coverage} Successes usually peak near 2, and it is lifted by "
                f"{culprits(scored, calibration)}. Watch those: label any that "
                "failed, or record it again. If all are sound, calibrate on more successes or train on more "
                "demonstrations. Nothing was stored; --allow-blind stores the threshold all the same."
            )
    record = CalibrationRecord(
        made_with=scorer.made_with,
        scales=scorer.camera.readout.scales if scorer.camera else None,
        calibration=calibration,
        episodes=tuple(Recording.of(episode, fingerprint) for fingerprint, episode in recordings.items()),
        source=dataset.location,
        rig=rig_of(scorer.camera.run, dataset) if scorer.camera else None,
        sweep={task: _swept_heights(group, band) for task, group in groups.items()},
        caught=dict(coverage.caught) if coverage else {},
        blind=coverage is not None and coverage.blind,
    )
    described = tuple(_described(task, group, calibration) for task, group in groups.items())
    return record, Calibrated(alpha, band, described, coverage)


def successes(episodes: Sequence[Episode], file: LabelsLike | None, all_successful: bool) -> list[Episode]:
    if all_successful and file is not None:
        raise UserError("Give --labels or --all-successful, not both.")
    if all_successful:
        if helped := [episode.meta.index for episode in episodes if intervention(episode) is not None]:
            _log.warning("Leaving out the episodes %s, in which a person took over.", helped)
        episodes = [episode for episode in episodes if episode.meta.index not in helped]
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
    return [episode for episode, success in labelled(episodes, labels) if success]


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


def _swept_heights(group: Sequence[Success], band: bool) -> tuple[float, ...]:
    if len({item.family for item in group}) < episodes_needed(min(ALPHAS), band):
        return ()
    return tuple(Calibration.fit(group, alpha, band, False).threshold(ANY_TASK).height for alpha in ALPHAS)


def _described(task: str, group: Sequence[Success], calibration: Calibration) -> TaskThreshold:
    threshold = calibration.threshold(task)
    rank = conformal_rank(threshold.count, calibration.alpha)
    low, high = betaincinv(threshold.count + 1 - rank, rank, [0.05, 0.95])
    return TaskThreshold(task, threshold, (float(low), float(high)), suspects(group, threshold))
