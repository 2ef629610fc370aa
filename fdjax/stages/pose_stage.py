"""The stage of training that gives the pose model, from single ticks of cached latents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Float16, Int

from fdjax.cluster import hosts
from fdjax.data.windows.augment import retimed
from fdjax.detectors.world_model.pose_model import FOLDS, PoseExample, batch_pose_loss, out_of_fold
from fdjax.nn.weights import initialised, tensors_of
from fdjax.runs.folder import CameraModel
from fdjax.runs.tensor_files import write_tensors
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.score.channels.protocol import Demonstrations
from fdjax.runtime.score.course import phases, usual_move
from fdjax.runtime.score.pose import PoseEvidence, pose_features
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.stages.embedding import Embedding
from fdjax.stages.selection import Selection
from fdjax.stages.side_models import drawn_batches, fit_side_model
from fdjax.stages.survey import Demonstration
from fdjax.training.inference import Inference

_MAX_BYTES = 512 * 2**20
_HELD_OUT_EPISODES = 8
_LONGEST_REST = 25
_ENDING = (0.88, 0.95)
_CHUNK = 256


@dataclass(frozen=True)
class _Ticks:
    """Examples in memory. Those of a rest share one view."""

    views: Float16[np.ndarray, "view camera rows columns channel"]
    shown: Int[np.ndarray, "tick"]
    targets: Float[np.ndarray, "tick value"]
    folds: Int[np.ndarray, "tick"]

    def batches(self, seed: int, size: int, start: int, stop: int) -> Iterator[PoseExample]:
        for ticks in drawn_batches(np.ones(len(self.shown)), seed, size, start, stop):
            yield PoseExample(self.views[self.shown[ticks]], self.targets[ticks], self.folds[ticks])


def lacks_pose_model(run: CameraModel) -> bool:
    return any(kind.reads_pose for kind in run.fitted_channels) and not run.tensor_file(POSE_MODEL).is_file()


def fit_pose_model(embedding: Embedding, selection: Selection) -> None:
    """Leave it in the run. Starting from another rig's gains nothing, so it starts at random."""
    run, settings = embedding.run, embedding.run.settings
    model = initialised(run.build_pose_model, settings.seed)
    trained, held_out = (
        _ticks(embedding, items).batches
        for items in (selection.trained, selection.held_out[:_HELD_OUT_EPISODES])
    )
    fit_side_model(run, "pose model", model, batch_pose_loss, settings.pose, trained, held_out)
    if hosts.leading():
        write_tensors(run.tensor_file(POSE_MODEL), tensors_of(model))


class OutOfFold:
    def __init__(self, run: CameraModel) -> None:
        self._run, self._kernel = run, Inference(run.pose_model(), out_of_fold, _CHUNK)

    def __call__(self, trajectory: Trajectory, place: int, count: int) -> tuple[Trajectory, PoseEvidence]:
        """As it is scored, with what the regressor that never saw it makes of it.

        It has that `place` among the `count` demonstrations of training.
        """
        lead, robot = self._run.windowing.lead, self._run.record.robot
        trajectory = trajectory.from_rest(lead, robot)
        ticks = np.arange(lead, len(trajectory.states))
        targets = np.pad(pose_features(trajectory, ticks, robot), ((0, 0), (0, 2)))
        whole = PoseExample(_views(trajectory)[lead:], targets, _folds(place, count, len(ticks)))
        chunks = (
            PoseExample(*(part[at : at + _CHUNK] for part in whole)) for at in range(0, len(ticks), _CHUNK)
        )
        return trajectory, PoseEvidence.unpacked(np.concatenate(list(self._kernel(chunks))))


def with_poses(run: CameraModel, demonstrations: Demonstrations) -> Demonstrations:
    """Relit copies count as demonstrations of their own."""
    read, (recorded, relit, robot, _) = OutOfFold(run), demonstrations
    found = [
        read(trajectory, place, len(recorded))
        for place, (own, copies) in enumerate(zip(recorded, relit, strict=True))
        for trajectory in (own, *copies)
    ]
    return Demonstrations([each for each, _ in found], [()] * len(found), robot, [pose for _, pose in found])


def _ticks(embedding: Embedding, items: Sequence[Demonstration]) -> _Ticks:
    """Of the first episodes, whose order is a shuffle. Each ends in a rest, as a policy's rollouts do."""
    run, random = embedding.run, np.random.default_rng(embedding.run.settings.seed)
    shape, robot = run.record.window, run.record.robot
    view = shape.cameras, shape.rows, shape.columns, shape.channels
    starts = np.cumsum([0, *(len(item.rows) * len(run.copies) for item in items)])
    kept = items[: max(int(np.searchsorted(starts, _MAX_BYTES / (2 * np.prod(view)))) - 1, 1)]
    views, parts = np.empty((starts[len(kept)], *view), np.float16), []
    motions = [Trajectory((), *map(np.array, embedding.trajectory(item, 0).motion)) for item in kept]
    motions = [motion.from_rest(1, robot) for motion in motions]
    move = usual_move(motions, robot)
    for index, (item, motion) in enumerate(zip(kept, motions, strict=True)):
        length, phase = len(item.rows), phases(motion, robot, move)
        spans = pairwise(range(starts[index], starts[index + 1] + 1, length))
        for copy, (start, stop) in enumerate(spans):
            views[start:stop] = _views(embedding.trajectory(item, copy))
            ticks = np.minimum(np.arange(length + random.integers(_LONGEST_REST + 1)), length - 1)
            features = pose_features(retimed(motion, ticks, robot), np.arange(1, len(ticks)), robot)
            ticks = ticks[1:]
            course = 2 * phase[ticks] - 1, np.interp(phase[ticks], _ENDING, (0, 1))
            targets = np.column_stack([features, *course]).astype(np.float32)
            parts.append((start + ticks, targets, _folds(index, len(items), length - 1)[ticks - 1]))
    return _Ticks(views, *map(np.concatenate, zip(*parts, strict=True)))


def _views(trajectory: Trajectory) -> Float[np.ndarray, "tick camera rows columns channel"]:
    return np.stack(trajectory.latents, axis=1)


def _folds(episode: int, episodes: int, ticks: int) -> Int[np.ndarray, "ticks"]:
    """By episode; where there are too few, by stretches of each."""
    within = np.arange(ticks) * FOLDS // ticks if episodes < FOLDS else np.zeros(ticks, int)
    return ((episode + within) % FOLDS).astype(np.int32)
