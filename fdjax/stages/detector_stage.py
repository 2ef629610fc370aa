"""The second stage of training: the detector, on windows of cached latents."""

import logging
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Key

from fdjax.data.windows.augment import Excerpt, excerpt, windows_of
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.detectors.protocol import Detector, Example, batch_loss
from fdjax.nn.weights import Tensors, initialised, restored
from fdjax.runs.folder import CameraModel
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.stages.embedding import Embedding
from fdjax.stages.selection import Selection
from fdjax.stages.sharing import own_places
from fdjax.stages.survey import Demonstration
from fdjax.training.loop import Fit, fit

_log = logging.getLogger(__name__)

_REMEMBERED_WINDOWS = 4096
_RESIDENT_BYTES = 256 * 2**20


def fit_detector(embedding: Embedding, selection: Selection, parent: CameraModel | None) -> Detector:
    """From the `parent`'s weights, or from random ones."""
    return DetectorStage(embedding, selection).run(
        read_tensors(parent.tensor_file("detector")) if parent else None
    )


class DetectorStage:
    def __init__(self, embedding: Embedding, selection: Selection) -> None:
        self._trajectory, self._selection, self._run = embedding.trajectory, selection, embedding.run

    def run(self, start: Tensors | None) -> Detector:
        run, settings = self._run, self._run.settings
        trained, held_out = self._source(self._selection.trained), self._source(self._selection.held_out)
        detector = (
            restored(run.build_detector, start) if start else initialised(run.build_detector, settings.seed)
        )
        sample = Batches(
            trained,
            lambda trajectory, start, _: run.windowing.cut(trajectory, np.asarray(start)),
            min(len(trained), _REMEMBERED_WINDOWS),
            settings.seed,
        )
        detector.remember(next(sample(0, 1)))
        if detector.learns:
            stage = Fit(
                "detector",
                settings.train,
                settings.seed,
                self._examples(trained, settings.augment.retimed_share),
                self._examples(held_out, 0),
                run.folder / "checkpoints/detector",
                run.folder / "logs/detector",
                cluster=settings.cluster,
            )
            loss = fit(detector, partial(noisy_loss, settings.augment.noise), stage)
            _log.info("The detector's held-out loss is %.4g.", loss)
        return detector

    def _source(self, items: Sequence[Demonstration]) -> EpisodeSource[Trajectory]:
        trajectories = [(item, copy) for item in items for copy in self._run.copies]
        shape, lead = self._run.record.window, self._run.windowing.lead
        counts = [len(item.rows) - lead for item, _ in trajectories]
        if 4 * sum(counts) * shape.cameras * shape.rows * shape.columns * shape.channels > _RESIDENT_BYTES:
            return EpisodeSource(counts, lambda index: self._trajectory(*trajectories[index]))
        return EpisodeSource(
            counts,
            lambda index: jax.tree.map(np.array, self._trajectory(*trajectories[index])),
            resident=True,
        )

    def _examples(self, source: EpisodeSource[Trajectory], retimed_share: float) -> Batches[Trajectory]:
        """This host's share. The example before it lends a decoy, as it would on one host."""
        windowing, settings = self._run.windowing, self._run.settings
        own = own_places(settings.train.batch)

        def collate(excerpts: Sequence[Excerpt]) -> Example:
            return jax.tree.map(lambda part: part[1:], Example.paired(windows_of(windowing, excerpts)))

        example = partial(excerpt, windowing.lead, retimed_share)
        places = range(own.start - 1, own.stop)
        return Batches(source, example, settings.train.batch, settings.seed, places, collate)


def noisy_loss(
    deviation: float, detector: Detector, examples: Example, keys: Key[Array, "batch"]
) -> Float[Array, ""]:
    """With noise on the latents. A host could not draw it as fast as an accelerator takes it."""

    def noisy(latents: Float[Array, "batch ..."], number: int) -> Float[Array, "batch ..."]:
        noise = jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, number), latents.shape[1:]))
        return latents + deviation * noise(keys)

    window = examples.window
    if deviation:
        # Numbers that no split of a key reaches, so that the detector draws other noise.
        window = window._replace(history=noisy(window.history, 1001), target=noisy(window.target, 1002))
    return batch_loss(detector, examples._replace(window=window), keys)
