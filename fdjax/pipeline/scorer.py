"""Episodes to scores, with a finished run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from pydantic import TypeAdapter

from fdjax.data.augment import retimed, uneven_ticks
from fdjax.data.cache import cache_root
from fdjax.data.clips import Clip, Window, read_motion, tick_rows
from fdjax.data.episodes import Dataset, Episode
from fdjax.data.selection import Episodes
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Evidence, batch_evidence
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.files import digest, read_text, write_text
from fdjax.models.weights import restored
from fdjax.pipeline.calibration import Calibration, check_no_other, find_calibration, made_with
from fdjax.pipeline.encoder import Encoder, Footage
from fdjax.pipeline.held_out import read_held_out
from fdjax.pipeline.run import Run
from fdjax.pipeline.tensor_files import read_tensors
from fdjax.progress_bar import track
from fdjax.runtime.readout import Readout, Scales
from fdjax.runtime.reference import Reference
from fdjax.runtime.trace import Trace
from fdjax.training.inference import Inference

_log = logging.getLogger(__name__)


class Scored(NamedTuple):
    episode: Episode
    rows: list[int]
    """The episode's rows at the model's rate. The last of them have the scores."""
    curve: Curve
    heat: Float[np.ndarray, "step camera rows columns"]
    """From 0 to 1: each patch's part in the score. Zero where a channel without patches gave the score."""


class Scorer:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.encoder = Encoder(run)
        self.made_with = made_with(run)

    def select(self, dataset: str | Path, episodes: Episodes) -> list[Episode]:
        """Refuses a dataset that lacks a camera, or whose joints or units plainly differ from training."""
        opened = Dataset(dataset, self.run.settings.data)
        for view in self.run.views:
            opened.view_key(view)
        chosen = opened.episodes(episodes)
        self.run.record.robot.check(chosen)
        return chosen

    def calibration(self, episodes: Sequence[Episode]) -> Calibration | None:
        """None only if the run has never been calibrated. Refuses episodes whose task has no threshold."""
        found = find_calibration(self.run, self.made_with)
        if found is None:
            check_no_other(self.run, self.made_with)
            return None
        for episode in episodes:
            found.threshold(episode.meta.task)
        return found

    def score_all(self, episodes: Sequence[Episode]) -> Iterator[Scored | Unscored]:
        for episode in track(episodes, "Scoring"):
            try:
                yield self.score(episode)
            except EpisodeError as error:
                _log.warning("Cannot score %s: %s.", episode, error)
                yield Unscored(episode.meta.index, str(error))

    def score(self, episode: Episode) -> Scored:
        rows = tick_rows(episode, self.run.settings.model)
        trace = self.trace(self.clip(episode, rows))
        scores, channels, heat = self.readout.read(trace)
        frames = episode.rows().frame_index[rows[self.run.windowing.lead :]]
        curve = Curve(
            episode.meta.index, episode.meta.task, episode.dataset.info.fps, frames, scores, channels
        )
        return Scored(episode, rows, curve, heat)

    def clip(self, episode: Episode, rows: list[int]) -> Clip:
        motion = read_motion(episode, rows, self.run.record.robot)
        return Clip(
            tuple(self.encoder.latents(Footage.of(episode, view, rows)) for view in self.run.views), motion
        )

    def trace(self, clip: Clip) -> Trace:
        return Trace(clip.stream, *self.evidence(self.windows(clip)))

    def windows(self, clip: Clip, first: int = 0) -> Iterator[Window]:
        """In batches of the kernel's size."""
        starts, size = np.arange(first, self.run.windowing.count(clip)), self._kernel.size
        return (self.run.windowing.cut(clip, starts[at : at + size]) for at in range(0, len(starts), size))

    def evidence(self, batches: Iterable[Window]) -> Evidence:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._kernel(batches))

    @cached_property
    def readout(self) -> Readout:
        settings = self.run.settings
        if settings.detector != "world_model" or settings.score.readout != "channels":
            return Readout(self.run.views, self._scales(), None)
        reference = Reference.from_tensors(read_tensors(self.run.tensor_file("reference")))
        return Readout(self.run.views, self._scales(), reference)

    def _scales(self) -> Scales:
        """From the held-out demonstrations, never from the episodes that give a threshold."""
        if (calibration := find_calibration(self.run, self.made_with)) is not None:
            return calibration.scales
        form, path = TypeAdapter(Scales), cache_root() / "scales" / f"{digest(self.made_with)}.json"
        if not path.is_file():
            traces = [self.trace(clip) for clip in track(self._nominal_clips(), "Scaling the score")]
            if not all(np.isfinite(trace.surprise).all() for trace in traces):
                raise UserError(
                    f"{self.run.folder} gives scores that are not finite. Restore it, or train again."
                )
            write_text(path, form.dump_json(Scales.fit(traces)).decode())
        return form.validate_json(read_text(path))

    def _nominal_clips(self) -> list[Clip]:
        clips, random = read_held_out(self.run), np.random.default_rng(self.run.settings.seed)
        for clip in list(clips) if self.run.settings.augment.retimed_share else ():
            ticks = uneven_ticks(len(clip.motion.states), random)
            ticks = ticks[ticks < len(clip.motion.states)]
            if len(ticks) > self.run.windowing.lead:
                clips.append(retimed(clip, ticks, self.run.record.robot))
        return clips

    @cached_property
    def _kernel(self) -> Inference:
        settings = self.run.settings
        build = partial(build_detector, self.run.record.window, settings)
        detector = restored(build, read_tensors(self.run.tensor_file("detector")))
        return Inference(detector, partial(batch_evidence, settings=settings.score), settings.compute.batch)
