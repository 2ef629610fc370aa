"""The second stage of training: the detector, on windows of cached latents."""

import logging
from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from fdjax.data.augment import training_window
from fdjax.data.batches import Batches, EpisodeSource
from fdjax.data.cache import ArrayCache, cache_root
from fdjax.data.clips import Clip, Motion, Window, read_motion
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Detector, Lesson, batch_loss
from fdjax.files import digest
from fdjax.models.weights import initialised
from fdjax.pipeline.encoder import Encoder
from fdjax.pipeline.selection import Demonstration, Selection
from fdjax.runtime.reference import Reference
from fdjax.training.loop import BatchRange, Stage, fit

_log = logging.getLogger(__name__)

_REMEMBERED_WINDOWS = 4096
_REFERENCE_TICKS = 12_000
_RESIDENT_BYTES = 256 * 2**20


class DetectorStage:
    def __init__(self, encoder: Encoder, selection: Selection) -> None:
        self._encoder, self._selection, self._run = encoder, selection, encoder.run
        self._motions = ArrayCache(cache_root() / "motion")

    def run(self) -> Detector:
        run, settings = self._run, self._run.settings
        trained, held_out = self._source(self._selection.trained), self._source(self._selection.held_out)
        detector = initialised(partial(build_detector, run.record.window, settings), settings.seed)
        sample = Batches(trained, self._plain, min(len(trained), _REMEMBERED_WINDOWS), settings.seed)
        detector.remember(next(sample(0, 1)))
        if detector.learns:
            augmented = partial(training_window, run.windowing, settings.augment)
            stage = Stage(
                "detector",
                settings.train,
                settings.seed,
                _lessons(Batches(trained, augmented, settings.train.batch, settings.seed)),
                _lessons(Batches(held_out, self._plain, settings.train.batch, settings.seed)),
                run.folder / "checkpoints/detector",
                run.folder / "logs/detector",
            )
            _log.info("The detector's held-out loss is %.4g.", fit(detector, batch_loss, stage))
        return detector

    def reference(self) -> Reference:
        """From the first demonstrations, whose order is a shuffle, up to a number of ticks that bounds
        memory.
        """
        run, demonstrations, ticks = self._run, [], 0
        for item in self._selection.trained:
            demonstrations.append(
                [jax.tree.map(np.array, self.clip(item, copy).stream) for copy in run.copies]
            )
            ticks += len(item.rows)
            if ticks > _REFERENCE_TICKS:
                break
        robot = run.record.robot
        return Reference.fit(demonstrations, run.windowing.lead, robot.state_mean, robot.state_scale)

    def clip(self, item: Demonstration, copy: int) -> Clip:
        """Memory-mapped, joints and all, so that memory does not grow with the dataset."""
        robot = self._run.record.robot
        key = digest(item.fingerprint, item.footage[0].key, robot.anchors, self._run.settings.data.substeps)
        if key not in self._motions:
            self._motions.write(key, [read_motion(item.episode, item.rows, robot).packed()], len(item.rows))
        latents = tuple(self._encoder.latents(footage.relit(copy)) for footage in item.footage)
        return Clip(latents, Motion.unpacked(self._motions.read(key), robot))

    def _source(self, items: Sequence[Demonstration]) -> EpisodeSource[Clip]:
        clips = [(item, copy) for item in items for copy in self._run.copies]
        counts = [len(item.rows) - self._run.windowing.lead for item, _ in clips]
        shape = self._run.record.window
        if 4 * sum(counts) * shape.cameras * shape.rows * shape.columns * shape.channels > _RESIDENT_BYTES:
            return EpisodeSource(counts, lambda index: self.clip(*clips[index]))
        return EpisodeSource(
            counts, lambda index: jax.tree.map(np.array, self.clip(*clips[index])), resident=True
        )

    def _plain(self, clip: Clip, start: int, _: np.random.Generator) -> Window:
        return self._run.windowing.cut(clip, np.asarray(start))


def _lessons(batches: BatchRange) -> BatchRange:
    return lambda start, stop: map(Lesson.paired, batches(start, stop))
