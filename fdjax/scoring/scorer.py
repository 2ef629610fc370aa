"""Episodes to scores, with a finished run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from pydantic import TypeAdapter

from fdjax.config.detector import PROBES
from fdjax.config.settings import Settings
from fdjax.data.episodes import Dataset, Episode
from fdjax.data.robot import check_robot
from fdjax.data.rollouts import rows_at_rate, vectors_digest
from fdjax.data.selection import Episodes
from fdjax.data.windows.augment import retimed, uneven_ticks
from fdjax.data.windows.trajectories import read_motion
from fdjax.detectors.choice import no_world_model
from fdjax.detectors.protocol import Evidence
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Curve, Unscored
from fdjax.progress_bar import track
from fdjax.runs.calibration import Calibration, check_no_other, find_calibration, made_with
from fdjax.runs.encoder import CameraFrames, Encoder
from fdjax.runs.folder import Record, Run
from fdjax.runs.held_out import read_held_out
from fdjax.runs.members import is_probe, member_files, open_ensemble, read_fusion
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.ensemble import UNSCALED, WORLD_MODEL, Ensemble, EnsembleState
from fdjax.runtime.score.members import MemberScores, Ticks
from fdjax.runtime.score.readout import Reading, Readout, Scales
from fdjax.runtime.score.reference import Reference
from fdjax.runtime.score.scales import Scale
from fdjax.runtime.score.trace import Trace
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Window
from fdjax.runtime.verdict import Fault
from fdjax.scoring.batch_scorer import BatchScorer, Watched, evidence_kernel, window_batches
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest
from fdjax.training.inference import Inference

_log = logging.getLogger(__name__)


class Scored(NamedTuple):
    episode: Episode
    rows: list[int]
    """The episode's rows at the model's rate. The last of them have the scores."""
    curve: Curve
    heat: Float[np.ndarray, "step camera rows columns"]
    """From 0 to 1: each patch's part in the score. Zero where a channel without patches gave the score."""


class Heard(NamedTuple):
    episode: Episode
    rows: list[int]
    member_scores: dict[str, MemberScores]
    """Each member's, and the world model's."""
    reading: Reading | None
    """The world model's, in full."""


def select_for(
    record: Record, settings: Settings, dataset: str | Path, episodes: Episodes, features: Sequence[str] = ()
) -> list[Episode]:
    """Refuses a dataset that lacks a view, or whose joints or units plainly differ from training.

    A probe reads no joints, so it can be trained on one robot and calibrated on another.
    """
    opened, rate = Dataset(dataset, settings.data), settings.data.rate
    for view in settings.data.cameras or settings.data.features:
        opened.view_key(view)
    for name in features:
        opened.check_vectors(name)
    chosen = opened.episodes(episodes)
    if settings.detector not in PROBES:
        check_robot(record.robot, chosen)
    elif round(opened.info.fps) < round(rate):
        raise UserError(
            f"{dataset} has {opened.info.fps:g} fps, below the probe's {rate:g} Hz. Train with --data.rate "
            f"{opened.info.fps:g}."
        )
    return chosen


class Scorer:
    """Of a world model or a baseline, with any members beside it; or of a probe alone."""

    def __init__(self, run: Run, ensemble: Ensemble | None = None) -> None:
        """A `ensemble` takes the place of the run's own members."""
        self.run = run
        self.made_with = made_with(run)
        fusion = read_fusion(run)
        self.ensemble = ensemble or open_ensemble(run, member_files(run), fusion.votes if fusion else None)
        voters = (card.seen for name, card in self.ensemble.cards.items() if name in self.ensemble.votes)
        self._taught = frozenset(name for seen in voters for name in seen)
        self._seen = run.seen.union(self._taught, fusion.seen if fusion else ())

    @property
    def gives_progress(self) -> bool:
        return any(card.kind == "progress" for card in self.ensemble.cards.values())

    @cached_property
    def encoder(self) -> Encoder:
        if is_probe(self.run):
            raise no_world_model(self.run.settings)
        return Encoder(self.run)

    def select(self, dataset: str | Path, episodes: Episodes) -> list[Episode]:
        return select_for(self.run.record, self.run.settings, dataset, episodes, self.ensemble.features)

    def has_seen(self, episode: Episode) -> bool:
        """Whether it, or a sibling, trained or scaled any part of the score."""
        return not self._seen.isdisjoint(self._names(episode))

    def has_learnt_from(self, episode: Episode) -> bool:
        """Whether it, or a sibling, trained a member. Those learn from failures too."""
        return bool(self._taught) and not self._taught.isdisjoint(self._names(episode))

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
        return (
            heard if isinstance(heard, Unscored) else self._fused(heard)
            for heard in self.member_scores(episodes)
        )

    def member_scores(self, episodes: Sequence[Episode]) -> Iterator[Heard | Unscored]:
        """Every opinion on each episode, before they are scaled and fused."""
        if is_probe(self.run):
            watching: Iterable[Watched | EpisodeError | None] = [None] * len(episodes)
        else:
            watching = BatchScorer(self.encoder, self._kernel, self.readout)(episodes)
        for episode, watched in zip(track(episodes, "Scoring"), watching, strict=True):
            try:
                if isinstance(watched, EpisodeError):
                    raise watched
                yield self._heard(episode, watched)
            except (EpisodeError, Fault) as error:
                reason = str(error).removesuffix(".")
                _log.warning("Cannot score %s: %s.", episode, reason)
                yield Unscored(episode.meta.index, reason)

    def own_scale(self) -> Scale:
        """Of the world model's score, on the held-out demonstrations. Its channels come scaled on those."""
        if self.readout.reference is not None:
            return UNSCALED
        return Scale.fit(
            [self.readout.read(self.trace(trajectory)).scores for trajectory in self._nominal_trajectories()]
        )

    def trajectory(self, episode: Episode, rows: list[int]) -> Trajectory:
        latents = tuple(self.encoder.latents(CameraFrames.of(episode, view, rows)) for view in self.run.views)
        return Trajectory(latents, *read_motion(episode, rows, self.run.record.robot))

    def trace(self, trajectory: Trajectory) -> Trace:
        return Trace(trajectory, *self.evidence(self.windows(trajectory)))

    def windows(self, trajectory: Trajectory, first: int = 0) -> Iterator[Window]:
        """In batches of the kernel's size."""
        return window_batches(self.run.windowing, trajectory, self._kernel.size, first)

    def evidence(self, batches: Iterable[Window]) -> Evidence:
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self._kernel(batches))

    @property
    def scales(self) -> Scales:
        return Scales((), ()) if is_probe(self.run) else self.readout.scales

    @cached_property
    def readout(self) -> Readout:
        settings = self.run.settings
        if settings.detector != "world_model" or settings.score.readout != "channels":
            return Readout(self.run.views, self._scales(), None)
        reference = Reference.from_tensors(read_tensors(self.run.tensor_file("reference")))
        return Readout(self.run.views, self._scales(), reference)

    def _names(self, episode: Episode) -> tuple[str, ...]:
        vectors = (episode.vectors(name)[rows_at_rate(episode)] for name in self.ensemble.features)
        return episode.fingerprint(self.run.views), episode.meta.family, *map(vectors_digest, vectors)

    def _heard(self, episode: Episode, watched: Watched | None) -> Heard:
        rows, ensemble_state = rows_at_rate(episode), EnsembleState(self.ensemble, episode.meta.task)
        features = {name: episode.vectors(name)[rows] for name in self.ensemble.features}
        if watched is None:
            return Heard(
                episode,
                rows,
                ensemble_state.member_scores(Ticks((), np.zeros((len(rows), 0)), features)),
                None,
            )
        trajectory, reading = watched
        member_scores = ensemble_state.member_scores(Ticks(trajectory.latents, trajectory.states, features))
        return Heard(episode, rows, member_scores | {WORLD_MODEL: MemberScores(reading.scores)}, reading)

    def _fused(self, heard: Heard) -> Scored:
        episode, rows, member_scores, reading = heard
        scores, channels, progress, done = self.ensemble.fuse(
            member_scores, reading.channels if reading else ()
        )
        heat = np.zeros((len(scores), 1, 1, 1), np.float32)
        if reading is not None:
            heat = reading.heat * np.equal(channels, reading.channels)[:, None, None, None]
        frames, fps = episode.rows().frame_index[rows[-len(scores) :]], episode.dataset.info.fps
        curve = Curve(episode.meta.index, episode.meta.task, fps, frames, scores, channels, progress, done)
        return Scored(episode, rows, curve, heat)

    def _scales(self) -> Scales:
        """From the held-out demonstrations, never from the episodes that give a threshold."""
        if (calibration := find_calibration(self.run, self.made_with)) is not None:
            return calibration.scales
        form, cache, key = TypeAdapter(Scales), JsonCache(cache_root() / "scales"), digest(self.made_with)
        if key not in cache:
            traces = [
                self.trace(trajectory)
                for trajectory in track(self._nominal_trajectories(), "Scaling the score")
            ]
            if not all(np.isfinite(trace.surprise).all() for trace in traces):
                raise UserError(
                    f"{self.run.folder} gives scores that are not finite. Restore it, or train again."
                )
            cache.put(key, form.dump_python(Scales.fit(traces)))
        return form.validate_python(cache.get(key))

    def _nominal_trajectories(self) -> list[Trajectory]:
        trajectories, random = read_held_out(self.run), np.random.default_rng(self.run.settings.seed)
        for trajectory in list(trajectories) if self.run.settings.augment.retimed_share else ():
            ticks = uneven_ticks(len(trajectory.states), random)
            ticks = ticks[ticks < len(trajectory.states)]
            if len(ticks) > self.run.windowing.lead:
                trajectories.append(retimed(trajectory, ticks, self.run.record.robot))
        return trajectories

    @cached_property
    def _kernel(self) -> Inference:
        return evidence_kernel(self.run)
