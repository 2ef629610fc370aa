"""A run as an object: scores, latents and modules, in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.rollouts import rows_at_rate
from fdjax.data.selection import Episodes
from fdjax.detectors.protocol import Detector
from fdjax.detectors.world_model.pose_model import PoseModel
from fdjax.encoders.trunk import Trunk
from fdjax.encoders.vae import Vae
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Curve
from fdjax.runs.folder import RunFolder
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Window
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False)
class EpisodeLatents:
    """One episode as the detector sees it."""

    episode_index: int
    frames: Int[np.ndarray, "tick"]
    """The dataset's own number of each tick's frame."""
    cameras: dict[str, Float[np.ndarray, "tick rows columns channel"]]
    """The latents, by camera."""
    trajectory: Trajectory
    """The same latents, with the commands and the joints."""


@dataclass(frozen=True, repr=False)
class Run(RunFolder):
    """A trained run. `Run.open` gives one, and so do `train` and `fuse`."""

    def curves(self, dataset: DatasetLike, episodes: Episodes = None) -> Iterator[Curve]:
        """Each episode's scores, alarms and channels, in order, as `score` would write them.

        An episode that cannot be scored has one step, with a NaN score, an alarm and its `fault`.
        """
        scorer = Scorer(self)
        chosen = scorer.select(dataset, episodes)
        stored = scorer.calibration(chosen)
        return (scorer.judged(*pair, stored) for pair in zip(chosen, scorer.score_all(chosen), strict=True))

    def latents(self, dataset: DatasetLike, episodes: Episodes = None) -> Iterator[EpisodeLatents]:
        """Each episode's, in order. One that cannot be read raises `UserError`."""
        scorer = BatchScorer(self.required_camera_model())
        chosen = scorer.select(dataset, episodes)
        return map(self._latents, chosen, scorer.trajectories(chosen))

    def windows(self, trajectory: Trajectory) -> Window:
        """All the windows of a trajectory, as one batch. There is one for each step of its curve."""
        return self.required_camera_model().windows(trajectory)

    @cached_property
    def trunk(self) -> Trunk | None:
        """The Flax module whose `features` takes resized pictures. None for precomputed features."""
        return self.required_camera_model().trunk()

    @cached_property
    def vae(self) -> Vae:
        """The Flax module from the trunk's features, scaled to unit length, to latents."""
        return self.required_camera_model().vae()

    @cached_property
    def detector(self) -> Detector:
        """The Flax module whose `evidence` takes one window. Changing it changes nothing in the run."""
        return self.required_camera_model().detector()

    @cached_property
    def pose_model(self) -> PoseModel:
        """The Flax module whose `evidence` takes one window's `target` and `pose`."""
        return self.required_camera_model().pose_model()

    def _latents(self, episode: Episode, trajectory: Trajectory | EpisodeError) -> EpisodeLatents:
        if isinstance(trajectory, EpisodeError):
            raise UserError(f"Cannot embed {episode}: {trajectory}. Leave it out with `episodes`.")
        frames = episode.rows().frame_index[rows_at_rate(episode)]
        cameras = dict(zip(self.views, trajectory.latents, strict=True))
        return EpisodeLatents(episode.meta.index, frames, cameras, trajectory)
