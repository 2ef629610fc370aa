"""From episodes with progress labels to an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from fdjax.config.progress import ProgressSettings
from fdjax.data.episodes import Episode
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import EpisodeError
from fdjax.nn.weights import Tensors, initialised, tensors_of
from fdjax.progress.accuracy import Accuracy
from fdjax.progress.alignment import Values
from fdjax.progress.examples import Labelled, example_loss, plain_example, training_example
from fdjax.progress.labelled import LabelledEpisode
from fdjax.progress.network import ProgressNetwork
from fdjax.runtime.score.members import Member, Ticks
from fdjax.runtime.score.progress import ProgressEstimator
from fdjax.runtime.score.scales import Scale
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.verdict import Fault
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.training.loop import Fit, fit

_RESIDENT_BYTES = 512 * 2**20
# Chosen on the development splits, like the weights of the world model's channels.
_CHANNEL_WEIGHT, _LEAST_UNIT = 0.8, 0.1


class LabelledProgress(NamedTuple):
    labelled: LabelledEpisode
    progress: Values
    """Of each of the dataset's frames."""


class Followed(NamedTuple):
    rows: list[int]
    """The episode's rows at the model's rate."""
    progress: Float[np.ndarray, "tick"]
    done: Bool[np.ndarray, "tick"]
    shortfall: Float[np.ndarray, "tick"]


@dataclass(frozen=True)
class Fitted:
    settings: dict[str, object]
    tensors: Tensors
    scale: Scale

    @property
    def estimator(self) -> ProgressEstimator:
        return ProgressEstimator(self.settings, self.tensors)

    def accuracy(
        self, scorer: BatchScorer, examples: Sequence[LabelledProgress]
    ) -> tuple[Accuracy | None, Accuracy | None]:
        """On the successes, and on the failures."""
        curves: dict[bool, list[tuple[Values, Values]]] = {True: [], False: []}
        for labelled, labels in examples:
            followed = follow(self.estimator, scorer, labelled.episode)
            curves[labelled.success].append((followed.progress, labels[followed.rows]))
        return Accuracy.of(curves[True]), Accuracy.of(curves[False])


def fit_estimator(
    scorer: BatchScorer,
    settings: ProgressSettings,
    seed: int,
    trained: Sequence[LabelledProgress],
    development: Sequence[LabelledProgress],
    checkpoints: Path,
    logs: Path,
) -> Fitted:
    """The checkpoint that does best on `development`, whose successes also scale the channel.

    A supervision that is not failure-aware sees no failure in either.
    """
    record = scorer.run.record
    scale = np.array(record.robot.state_scale)
    sources = [
        _source(scorer, [item for item in items if item.labelled.success or settings.failure_aware])
        for items in (trained, development)
    ]
    build = partial(
        ProgressNetwork, record.window, record.robot.state_mean, settings.joints / scale, settings.width
    )
    network = initialised(build, seed)
    stage = Fit(
        "progress estimator",
        settings,
        seed,
        Batches(sources[0], partial(training_example, settings, scale), settings.batch, seed),
        Batches(sources[1], partial(plain_example, settings.rewinds), settings.batch, seed),
        checkpoints,
        logs,
        scorer.run.settings.cluster,
        keep_best=True,
    )
    fit(network, example_loss, stage)
    successes = [item.labelled.episode for item in development if item.labelled.success]
    ticks = np.median([len(tick_rows(episode, record.settings.model)) for episode in successes])
    own = {"pace": 1 / float(ticks), "seed": seed, "training": settings.model_dump()}
    tensors = tensors_of(network)
    centre, unit = Scale.fit(
        [follow(ProgressEstimator(own, tensors), scorer, e).shortfall for e in successes]
    )
    return Fitted(own, tensors, Scale(centre, max(unit, _LEAST_UNIT) / _CHANNEL_WEIGHT))


def follow(estimator: Member, scorer: BatchScorer, episode: Episode) -> Followed:
    """At every tick, from the first."""
    rows = tick_rows(episode, scorer.run.settings.model)
    trajectory = scorer.trajectory(episode, rows)
    try:
        shortfall, progress, done = estimator.watch(episode.meta.task)(
            Ticks(trajectory.latents, trajectory.states, {})
        )
    except Fault:
        raise EpisodeError("its progress is not finite") from None
    assert progress is not None and done is not None
    return Followed(rows, progress, done, shortfall)


def _source(scorer: BatchScorer, examples: Sequence[LabelledProgress]) -> EpisodeSource[Labelled]:
    rows = [tick_rows(item.labelled.episode, scorer.run.settings.model) for item in examples]
    counts, shape = [len(own) for own in rows], scorer.run.record.window
    resident = (
        4 * sum(counts) * shape.cameras * shape.rows * shape.columns * shape.channels <= _RESIDENT_BYTES
    )

    def opened(index: int) -> Labelled:
        labelled, progress = examples[index]
        trajectory: Trajectory = scorer.trajectory(labelled.episode, rows[index])
        trajectory = jax.tree.map(np.array, trajectory) if resident else trajectory
        return Labelled(trajectory, labelled.episode.meta.task, labelled.success, progress[rows[index]])

    return EpisodeSource(counts, opened, resident)
