"""`validate`: whether this camera and model are good enough, without a failure or a threshold."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from fdjax.cluster import preemption
from fdjax.config.loading import Overrides
from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.labels import own_label
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Unscored
from fdjax.evaluation.metrics import auroc
from fdjax.progress_bar import track
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.conformal import Threshold, episodes_needed
from fdjax.runtime.score.pooling import Levels, largest, pooled
from fdjax.runtime.score.windows import Cut
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.evidence import Embedded
from fdjax.scoring.faults import Fault
from fdjax.scoring.replay import Replay, by_fault, host_of, replays

_log = logging.getLogger(__name__)

_ALPHA = 0.05
_GOOD_ACCURACY = 0.85
_GOOD_AUROC = 0.9
_ENOUGH_EPISODES = 5
_ACTION_SAMPLE = 20_000


@dataclass(frozen=True)
class FaultResult:
    auroc: float
    """Of the peak during the fault, against the peaks of the whole clean episodes."""
    detected: float
    """The share above the clean episodes' threshold at alpha = 0.05; with fewer than 19, above all of them.
    """


@dataclass(frozen=True)
class Validation:
    episodes: int
    windows: int
    counterfactual_accuracy: float
    """How often a window is less surprising with its own actions than with another's. A tie counts half."""
    faults: dict[Fault, FaultResult]
    """Without those that cannot befall this robot, such as empty jaws where no gripper is measured."""
    good_enough: bool
    verdict: str
    unscored: tuple[Unscored, ...]


def validate(
    run: RunLike,
    dataset: DatasetLike,
    *,
    episodes: Episodes = None,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Validation:
    """Test the run on successful episodes that it was not trained on."""
    scorer, random = (
        BatchScorer(RunFolder.open(run, overrides, plugins).required_camera_model()),
        np.random.default_rng(0),
    )
    usable, actions, unscored = _prepare(scorer, scorer.select(dataset, episodes), random)
    wins, clean, solver, readout = [], [], scorer.solver, scorer.readout
    for episode in track(usable, "Validating"):
        preemption.check()
        trajectory = host_of(scorer, episode).trajectory
        evidence = solver.solve(trajectory)
        # Windows that begin in the rest before the episode have too few actions of their own.
        first = scorer.run.windowing.lead - scorer.run.first_scored
        swapped = solver.solve_cuts(_swapped(solver.cuts(Embedded(trajectory, first=first)), actions, random))
        wins.append((1 + np.sign((swapped.evened - evidence.evened[first:]).sum(axis=(1, 2, 3)))) / 2)
        clean.append(readout.read(trajectory, evidence).levels)
    faulty = list(replays(scorer, usable))
    if not all(
        np.isfinite(largest(levels).scores).all() for levels in (*clean, *(item.levels for item in faulty))
    ):
        raise UserError(
            f"{run} gives scores that are not finite. Train it again, or restore it from a good copy."
        )
    faults = _results(clean, faulty, readout.pooled)
    accuracy = float(np.concatenate(wins).mean())
    good, verdict = _verdict(accuracy, faults, len(usable))
    return Validation(len(usable), sum(map(len, wins)), accuracy, faults, good, verdict, tuple(unscored))


def _prepare(
    scorer: BatchScorer, episodes: Sequence[Episode], random: np.random.Generator
) -> tuple[list[Episode], Float[np.ndarray, "window horizon feature"], list[Unscored]]:
    """The episodes to test on, a sample of their windows' actions, and the episodes that cannot be read."""
    trained = scorer.run.seen - {recording.fingerprint for recording in scorer.run.record.held_out}
    windowing, share = scorer.run.windowing, _ACTION_SAMPLE / sum(episode.meta.length for episode in episodes)
    usable, actions, unscored, skipped = [], [], [], 0
    for episode in track(episodes, "Embedding"):
        preemption.check()
        try:
            label = own_label(episode)
            if (label and not label.success) or episode.fingerprint(scorer.run.views) in trained:
                skipped += 1
                continue
            host = host_of(scorer, episode)
        except EpisodeError as error:
            _log.warning("Cannot score %s: %s.", episode, error)
            unscored.append(Unscored(episode.meta.index, str(error)))
            continue
        count = windowing.count(host.trajectory)
        actions.append(
            windowing.cut(host.trajectory, random.permutation(count)[: int(count * share) + 1]).actions
        )
        usable.append(episode)
    if skipped:
        _log.warning(
            "Leaving out %d episodes that the run was trained on, or that are labelled as failures.", skipped
        )
    if len(usable) < 2:
        raise UserError(
            "validate needs at least 2 successful episodes that the run was not trained on, and has "
            f"{len(usable)}. Choose others with --episodes, or record more."
        )
    return usable, np.concatenate(actions), unscored


def _results(clean: Sequence[Levels], faulty: Sequence[Replay], is_pooled: bool) -> dict[Fault, FaultResult]:
    # With too few episodes for the usual alpha, the least one that they allow gives their highest peak.
    alpha = _ALPHA if len(clean) >= episodes_needed(_ALPHA) else 1.001 / (len(clean) + 1)
    curves = [largest(levels).scores for levels in clean]
    threshold = Threshold.fit(curves, clean if is_pooled else [{}] * len(clean), alpha, band=False)
    curves = [pooled(levels, threshold.units).scores for levels in clean] if is_pooled else curves
    return {
        fault: FaultResult(
            auroc(
                [item.scores(threshold)[item.onset :].max() for item in group],
                [curve.max() for curve in curves],
            ),
            float(np.mean([item.is_caught(threshold) for item in group])),
        )
        for fault, group in by_fault(faulty).items()
    }


def _swapped(
    batches: Iterator[Cut],
    actions: Float[np.ndarray, "window horizon feature"],
    random: np.random.Generator,
) -> Iterator[Cut]:
    for batch in batches:
        yield batch._replace(actions=actions[random.integers(len(actions), size=len(batch.actions))])


def _verdict(accuracy: float, faults: dict[Fault, FaultResult], count: int) -> tuple[bool, str]:
    weak = [fault.replace("_", " ") for fault, result in faults.items() if result.auroc < _GOOD_AUROC]
    if accuracy < _GOOD_ACCURACY:
        return False, (
            f"Not good enough: the model tells true actions from wrong ones in only {accuracy:.0%} of "
            "windows, so use a wrist camera, record more demonstrations or train for more steps."
        )
    if weak:
        return False, (
            f"Not good enough: the view follows the actions, but some injected faults ({', '.join(weak)}) do "
            "not stand out, so record more demonstrations or train for more steps."
        )
    if count < _ENOUGH_EPISODES:
        return (
            False,
            f"Promising, but {count} episodes are too few to tell: validate on {_ENOUGH_EPISODES} or more.",
        )
    return True, "Good enough: this camera follows the actions, and every kind of injected fault stands out."
