"""`progress train`: add a progress estimator to a finished run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fdjax.cluster.devices import data_mesh
from fdjax.config.loading import Overrides, override
from fdjax.config.settings import Settings
from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.labels import LabelsLike
from fdjax.data.selection import Episodes
from fdjax.data.splits import split_by_family
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import UserError
from fdjax.progress.accuracy import Accuracy
from fdjax.progress.alignment import align, success_labels
from fdjax.progress.fitting import LabelledProgress, fit_estimator
from fdjax.progress.labelled import LabelledEpisode, embed_ahead, usable, with_outcomes
from fdjax.progress.stages import staged
from fdjax.progress.tables import FrameTable
from fdjax.runs.folder import RunFolder, RunLike
from fdjax.runs.members import latents_digest, member_file, read_fusion, write_member
from fdjax.runtime.plugins import Plugins
from fdjax.runtime.score.members import Card
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.storage.files import digest
from fdjax.training.loop import check_batch

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedEstimator:
    path: Path
    trained: int
    development: int
    successes: Accuracy | None
    """On the development split, which chose the checkpoint."""
    failures: Accuracy | None


def train_progress(
    run: RunLike,
    dataset: DatasetLike,
    *,
    table: str | Path | None = None,
    labels: LabelsLike | None = None,
    all_successful: bool = False,
    episodes: Episodes = None,
    demos: Sequence[DatasetLike] = (),
    seed: int | None = None,
    replace: bool = False,
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> TrainedEstimator:
    """The run's scores and thresholds stay as they are.

    `table`, from `find_stages` or `label_progress`, gives `dataset`'s outcomes and progress; without one,
    `find_stages` is run with its defaults. `demos` are further datasets, of successes.
    """
    opened = RunFolder.open(run, overrides, plugins)
    settings, path = opened.settings, member_file(opened, "progress")
    if opened.camera_model is None or read_fusion(opened):
        raise UserError(f"{run} is a probe, or is fused. Train the estimator on the world model's own run.")
    scorer = BatchScorer(opened.camera_model)
    seed = settings.seed if seed is None else override(settings, {"seed": seed}).seed
    check_batch(settings.progress, "progress", data_mesh())
    if path.exists() and not replace:
        raise UserError(
            f"{run} has a progress estimator already. Add --replace to train another in its place."
        )
    if table is None:
        examples = _examples(scorer, with_outcomes(scorer.select(dataset, episodes), labels, all_successful))
    elif labels is not None or all_successful:
        raise UserError("The --table says which episodes succeeded. Leave out --labels and --all-successful.")
    else:
        examples = _from_table(FrameTable(Path(table)), scorer.select(dataset, episodes), episodes is None)
    for more in demos:
        examples += _examples(scorer, with_outcomes(scorer.select(more, None), None, all_successful=True))
    known = _by_fingerprint(
        scorer, [e for e in examples if e.labelled.success or settings.progress.failure_aware]
    )
    trained, development = _split(known, settings)
    _log.info("Training on %d episodes, with %d for development.", len(trained), len(development))
    # Named by all that they depend on, so that only the same command resumes from them.
    inputs = [(key, item.labelled.episode.meta.task, item.progress.tolist()) for key, item in known.items()]
    checkpoints = opened.folder / "checkpoints" / digest(inputs, seed, settings.progress.model_dump())
    seen = (*known, *sorted({item.labelled.episode.meta.family for item in known.values()} - {""}))
    logs, rate = opened.folder / "logs/progress", settings.data.rate
    with opened.writing():
        fitted = fit_estimator(scorer, settings.progress, seed, trained, development, checkpoints, logs)
        card = Card("progress", fitted.settings, rate, fitted.scale, seen, latents_digest(scorer.run))
        write_member(path, card, fitted.tensors)
    return TrainedEstimator(path, len(trained), len(development), *fitted.accuracy(scorer, development))


def _examples(scorer: BatchScorer, labelled_episodes: Sequence[LabelledEpisode]) -> list[LabelledProgress]:
    """Only failures need stages."""
    if scorer.run.settings.progress.failure_aware and not all(
        labelled.success for labelled in labelled_episodes
    ):
        found = staged(labelled_episodes, scorer)
        return list(map(LabelledProgress, found, align(list(found.values()))))
    return [
        LabelledProgress(labelled, success_labels(labelled.episode.meta.length))
        for labelled in labelled_episodes
        if labelled.success
    ]


def _from_table(table: FrameTable, episodes: Sequence[Episode], whole: bool) -> list[LabelledProgress]:
    """`whole`: the episodes are all of the dataset's, and the table chooses among them."""
    known, path = {episode.meta.index: episode for episode in episodes}, table.file.path
    examples = []
    for item, progress in zip(table.episodes, table.progress(), strict=True):
        episode = known.pop(item.episode_index, None)
        if episode is None and not whole:
            continue
        if episode is None or episode.meta.length != len(progress):
            raise UserError(
                f"{path} has {len(progress)} rows for episode {item.episode_index}, but the dataset has "
                f"{episode.meta.length if episode else 'none'}. Give the table that was made from this "
                "dataset."
            )
        examples.append(LabelledProgress(LabelledEpisode(episode, item.success), progress))
    if known and not whole:
        raise UserError(f"{path} lacks episode {min(known)}. Leave it out of --episodes.")
    return examples


def _by_fingerprint(scorer: BatchScorer, examples: Sequence[LabelledProgress]) -> dict[str, LabelledProgress]:
    """Those that can be embedded, and each recording once."""

    def embedded(labelled: LabelledEpisode) -> str:
        scorer.trajectory(labelled.episode, tick_rows(labelled.episode, scorer.run.settings.model))
        return labelled.episode.fingerprint(scorer.run.views)

    embed_ahead(scorer.encoder, [item.labelled.episode for item in examples])
    keys = usable([item.labelled for item in examples], embedded)
    return {keys[item.labelled]: item for item in examples if item.labelled in keys}


def _split(
    known: Mapping[str, LabelledProgress], settings: Settings
) -> tuple[list[LabelledProgress], list[LabelledProgress]]:
    """To train on, and for development: the same share of successes and of failures, chosen by content."""
    order = partial(digest, settings.seed)
    sides = split_by_family(
        sorted(known, key=order),
        settings.data.held_out_share,
        lambda key: known[key].labelled.episode.meta.family or key,
        order,
        lambda key: known[key].labelled.success,
        settings.data.max_held_out,
    )
    trained, development = ([known[key] for key in side] for side in sides)
    if not all(any(item.labelled.success for item in side) for side in (trained, development)):
        raise UserError(
            "The estimator needs at least 2 different successes, where siblings count as one. Give it more: "
            "40 is a good start."
        )
    return trained, development
