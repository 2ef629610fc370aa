"""The second stage of training: the detector, on windows of cached latents."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fdjax.cluster.devices import data_mesh
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.detectors.protocol import Detector, batch_loss
from fdjax.nn.weights import initialised, restored
from fdjax.runs.folder import CameraModel
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Window
from fdjax.stages.embedding import Embedding
from fdjax.stages.selection import Selection
from fdjax.stages.survey import Demonstration
from fdjax.stages.window_feed import examples, window_feed
from fdjax.training.feed import Pooled
from fdjax.training.loop import Fit, fit

_log = logging.getLogger(__name__)

_REMEMBERED_WINDOWS = 4096


def fit_detector(embedding: Embedding, selection: Selection, parent: CameraModel | None) -> Detector:
    """From the `parent`'s weights, or from random ones."""
    run, settings = embedding.run, embedding.run.settings
    if parent:
        detector = restored(run.build_detector, read_tensors(parent.tensor_file("detector")))
    else:
        detector = initialised(run.build_detector, settings.seed)
    if type(detector).remember is not Detector.remember:
        detector.remember(_sample(embedding, selection.trained))
    if not detector.learns:
        return detector
    schedule = settings.train.sized(sum(len(item.rows) - run.windowing.lead for item in selection.trained))
    stage = Fit(
        "detector",
        schedule,
        settings.seed,
        _feed(embedding, selection.trained, schedule.steps, settings.augment.retimed_share),
        _feed(embedding, selection.held_out, schedule.steps, 0),
        run.folder / "checkpoints/detector",
        run.folder / "logs/detector",
        cluster=settings.cluster,
        keep_best=schedule.keep_best,
        cut=partial(examples, run.windowing, settings.augment.noise),
    )
    _log.info("The detector's held-out loss is %.4g.", fit(detector, batch_loss, stage))
    return detector


def _copies(
    embedding: Embedding, items: Sequence[Demonstration]
) -> tuple[list[int], Callable[[int], Trajectory]]:
    """The length of every copy of each, and what reads one by its place."""
    copies = [(item, copy) for item in items for copy in embedding.run.copies]
    return [len(item.rows) for item, _ in copies], lambda at: embedding.trajectory(*copies[at])


def _feed(embedding: Embedding, items: Sequence[Demonstration], steps: int, retimed_share: float) -> Pooled:
    return window_feed(embedding.run, *_copies(embedding, items), steps, retimed_share, data_mesh())


def _sample(embedding: Embedding, items: Sequence[Demonstration]) -> Window:
    run, (lengths, read) = embedding.run, _copies(embedding, items)
    source = EpisodeSource([length - run.windowing.lead for length in lengths], read)
    batches = Batches(
        source,
        lambda trajectory, start, _: run.windowing.cut(trajectory, np.asarray(start)),
        min(len(source), _REMEMBERED_WINDOWS),
        run.settings.seed,
    )
    return next(batches(0, 1))
