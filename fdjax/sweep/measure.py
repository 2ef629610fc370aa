"""A trained point's figures on the development split: those of `evaluate` or `validate`, with no report."""

import statistics
from collections.abc import Sequence

from fdjax.cluster import preemption
from fdjax.commands.validate import validate
from fdjax.data.labels import read_labels
from fdjax.errors import UserError
from fdjax.evaluation.assessment import assess
from fdjax.evaluation.curves import Unscored
from fdjax.evaluation.verdicts import Entry
from fdjax.runs.folder import RunFolder
from fdjax.scoring.scorer import Scorer
from fdjax.sweep.figures import FIGURES, Figures
from fdjax.sweep.folder import Job, Point


def measure(run: RunFolder, job: Job, point: Point) -> Figures:
    return (_detection if job.measure == "detection" else _validation)(run, job, point)


def _detection(run: RunFolder, job: Job, point: Point) -> Figures:
    scorer = Scorer(RunFolder.open(run, point.scoring))
    episodes = scorer.select(job.data.dev, job.measured)
    labels, entries = read_labels(episodes, job.data.dev_labels) or {}, []
    for episode, result in zip(episodes, scorer.score_all(episodes), strict=True):
        if isinstance(result, Unscored):
            raise _incomparable([result])
        entries.append(Entry(result.curve, episode.meta.task, labels.get(episode.meta.index)))
        preemption.check()
    metrics = assess(entries, alpha=job.alpha).metrics
    return {name: metrics[name] for name in FIGURES["detection"]}


def _validation(run: RunFolder, job: Job, point: Point) -> Figures:
    result = validate(run, job.data.dev, episodes=job.measured, overrides=point.scoring)
    if result.unscored:
        raise _incomparable(result.unscored)
    return {
        "counterfactual_accuracy": result.counterfactual_accuracy,
        "fault_auroc": statistics.fmean(fault.auroc for fault in result.faults.values()),
        "faults_detected": statistics.fmean(fault.detected for fault in result.faults.values()),
    }


def _incomparable(unscored: Sequence[Unscored]) -> UserError:
    return UserError(
        f"Episode {unscored[0].episode_index} of the development split cannot be scored: "
        f"{unscored[0].reason}. All points must be judged on the same episodes, so repair it or leave it out "
        "with dev_episodes."
    )
