"""Episodes to scores, with a finished run."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.marks import shares_rows
from fdjax.data.rollouts import rows_at_rate, vectors_digest
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError
from fdjax.evaluation.curves import UNSCORED, Curve, Unscored
from fdjax.progress_bar import track
from fdjax.runs.calibration import CalibrationRecord, check_no_other, find_calibration, made_with
from fdjax.runs.folder import RunFolder
from fdjax.runs.members import member_files, open_ensemble, read_fusion
from fdjax.runtime.score.ensemble import Ensemble, EnsembleState
from fdjax.runtime.score.members import MemberScores, Ticks
from fdjax.runtime.score.pooling import largest, pooled
from fdjax.runtime.verdict import Fault, alarm_reason
from fdjax.scoring.batch_scorer import BatchScorer, CameraScores
from fdjax.scoring.compatibility import select_for

_log = logging.getLogger(__name__)


class Unfused(NamedTuple):
    episode: Episode
    rows: list[int]
    """The episode's rows at the model's rate. The last of them have the scores."""
    camera: CameraScores | None
    members: dict[str, MemberScores]


class Scored(NamedTuple):
    episode: Episode
    rows: list[int]
    curve: Curve
    camera: CameraScores | None

    @property
    def heat(self) -> Float[np.ndarray, "step camera rows columns"]:
        """From 0 to 1: each patch's part in the score. Zero where no channel with patches is high."""
        if self.camera is None:
            return np.zeros((len(self.curve.scores), 1, 1, 1), np.float32)
        return self.camera.reading.heat(self.curve.top_channels, self.camera.evidence.surprise.shape[1:])


class Scorer:
    """Of a run's camera model, if it has one, and its members."""

    def __init__(self, run: RunFolder, ensemble: Ensemble | None = None) -> None:
        """An `ensemble` takes the place of the run's own members."""
        self.run, self.made_with, fusion = run, made_with(run), read_fusion(run)
        self.camera = BatchScorer(run.camera_model) if run.camera_model else None
        self.ensemble = ensemble or open_ensemble(run, member_files(run), fusion.votes if fusion else None)
        voters = (card.seen for name, card in self.ensemble.cards.items() if name in self.ensemble.votes)
        self._taught = frozenset(name for seen in voters for name in seen)
        self._seen = run.seen.union(self._taught, fusion.seen if fusion else ())

    @property
    def gives_progress(self) -> bool:
        return any(card.kind == "progress" for card in self.ensemble.cards.values())

    @property
    def gives_done(self) -> bool:
        return self.gives_progress or (self.camera is not None and self.camera.readout.gives_done)

    @property
    def channel_names(self) -> list[str]:
        return self.ensemble.names(self.camera.readout.names if self.camera else ())

    def select(self, dataset: DatasetLike, episodes: Episodes) -> list[Episode]:
        return select_for(self.run, dataset, episodes, self.ensemble.features)

    def has_seen(self, episode: Episode) -> bool:
        """Whether it, a sibling or a cut copy trained or scaled any part of the score."""
        copied = self.camera is not None and shares_rows(episode.rows(), self._seen)
        return copied or not self._seen.isdisjoint(self._names(episode))

    def has_learnt_from(self, episode: Episode) -> bool:
        """Whether it, or a sibling, trained a member. Those learn from failures too."""
        return bool(self._taught) and not self._taught.isdisjoint(self._names(episode))

    def calibration(self, episodes: Sequence[Episode]) -> CalibrationRecord | None:
        """None only if the run has never been calibrated. Refuses episodes whose task has no threshold."""
        found = find_calibration(self.run, self.made_with)
        if found is None:
            check_no_other(self.run, self.made_with)
            return None
        if found.blind:
            _log.warning(
                "The threshold of %s is blind, so few failures will alarm. Calibrate again.", self.run
            )
        for episode in episodes:
            found.calibration.threshold(episode.meta.task)
        return found

    def score_all(self, episodes: Sequence[Episode]) -> Iterator[Scored | Unscored]:
        return (item if isinstance(item, Unscored) else self._fused(item) for item in self.unfused(episodes))

    def unfused(self, episodes: Sequence[Episode]) -> Iterator[Unfused | Unscored]:
        """What each part makes of each episode, before they are scaled alike."""
        cameras = self.camera(episodes) if self.camera else [None] * len(episodes)
        for episode, camera in zip(track(episodes, "Scoring"), cameras, strict=True):
            try:
                if isinstance(camera, EpisodeError):
                    raise camera
                yield self._unfused(episode, camera)
            except (EpisodeError, Fault) as error:
                reason = str(error).removesuffix(".")
                _log.warning("Cannot score %s: %s.", episode, reason)
                yield Unscored(episode.meta.index, reason)

    def judged(self, episode: Episode, result: Scored | Unscored, stored: CalibrationRecord | None) -> Curve:
        """With thresholds and alarms, if there is a calibration. An unscored episode has one NaN score."""
        if isinstance(result, Unscored):
            nothing, meta = np.full(1, np.nan), episode.meta
            curve = Curve(
                meta.index, meta.task, episode.dataset.info.fps, np.zeros(1, int), nothing, (UNSCORED,)
            )
            channels = dict.fromkeys(self.channel_names, nothing)
            curve = replace(curve, channels=channels, fault=result.reason, reason=result.reason)
        else:
            curve = result.curve
        if stored is None:
            return curve
        threshold = stored.calibration.threshold(curve.task)
        curve = curve.under(threshold)
        levels, alarms = threshold.levels(len(curve.scores)), threshold.alarms(curve.scores)
        if isinstance(result, Scored) and alarms.any():
            step = int(alarms.argmax())
            why = alarm_reason(
                curve.top_channels[step],
                curve.scores[step],
                levels[step],
                self.explain(result._replace(curve=curve), step),
            )
            curve = replace(curve, reason=why)
        if curve.done is not None and curve.progress is None:
            # The end of a failure often looks like that of a success.
            curve = replace(curve, done=curve.done & ~np.logical_or.accumulate(alarms))
        return replace(curve, thresholds=levels, alarms=alarms)

    def explain(self, scored: Scored, step: int) -> str:
        """What the highest channel saw at that step."""
        name = scored.curve.top_channels[step]
        if not np.isfinite(scored.curve.scores[step]):
            return "A score that is not finite always alarms."
        if self.camera is None or scored.camera is None or name in self.ensemble.members:
            return self.ensemble.members[name].explanation
        trajectory, evidence, _ = scored.camera
        stop = self.camera.run.first_scored + step + 1
        return self.camera.readout.explain(name, trajectory.between(0, stop), evidence.between(0, step + 1))

    def _names(self, episode: Episode) -> tuple[str, ...]:
        vectors = (episode.vectors(name)[rows_at_rate(episode)] for name in self.ensemble.features)
        return episode.fingerprint(self.run.views), episode.meta.family, *map(vectors_digest, vectors)

    def _unfused(self, episode: Episode, camera: CameraScores | None) -> Unfused:
        rows, state = rows_at_rate(episode), EnsembleState(self.ensemble, episode.meta.task)
        features = {name: episode.vectors(name)[rows] for name in self.ensemble.features}
        if camera is None:
            ticks = Ticks((), np.zeros((len(rows), 0)), features)
        else:
            ticks = Ticks(camera.trajectory.latents, camera.trajectory.states, features)
        return Unfused(episode, rows, camera, state.member_scores(ticks))

    def _fused(self, unfused: Unfused) -> Scored:
        episode, rows, camera, members = unfused
        levels, progress, done = self.ensemble.fuse(members, camera.reading if camera else None)
        is_pooled = self.camera is not None and self.camera.readout.pooled
        combined, meta = pooled(levels) if is_pooled else largest(levels), episode.meta
        frames, fps = episode.rows().frame_index[rows[-len(combined.scores) :]], episode.dataset.info.fps
        curve = Curve(
            meta.index,
            meta.task,
            fps,
            frames,
            combined.scores,
            combined.top,
            progress,
            done,
            levels,
            pooled=is_pooled,
        )
        return Scored(episode, rows, curve, camera)
