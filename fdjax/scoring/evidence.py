"""The detector's evidence on windows, with the evidence cache in front: each ODE is solved once."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from fdjax.cluster.devices import local_mesh
from fdjax.config.compute import ScoreSettings
from fdjax.detectors.protocol import Detector, batch_evidence
from fdjax.detectors.world_model.pose_model import PoseModel
from fdjax.errors import EpisodeError, UserError
from fdjax.runs.folder import CameraModel
from fdjax.runs.latent_ring import LatentRing, slots_of
from fdjax.runs.record import outside_code_of
from fdjax.runtime.bundle.folder import POSE_MODEL
from fdjax.runtime.score.trace import Evidence
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Cut
from fdjax.storage.cache import ArrayCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest, file_digest
from fdjax.training.inference import Inference, mixes_jobs, packed

# Part of every cache key. Raise it with any change to the code that alters the evidence.
_REVISION = 2


class _Models(nnx.Module):
    def __init__(self, detector: Detector, pose: PoseModel | None) -> None:
        self.detector, self.pose = detector, pose


class Embedded(NamedTuple):
    trajectory: Trajectory
    places: Sequence[Int[np.ndarray, "tick"] | None] = ()
    """Of each camera's latents in the solver's ring, where the VAE left them there."""
    first: int = 0
    """The first of its windows that is wanted."""


def _evidence(
    models: _Models, cut: Cut, ring: Float[Array, "frame rows columns channel"], settings: ScoreSettings
) -> Evidence:
    """Both flows run in the one kernel."""
    windows = cut.window(ring[cut.frames].swapaxes(1, 2))
    evidence = batch_evidence(models.detector, windows, settings)
    if models.pose is None or windows.pose is None or not isinstance(evidence, Evidence):
        return evidence
    return evidence._replace(pose=jax.vmap(models.pose.evidence)(windows.target, windows.pose))


class EvidenceSolver:
    """Loads the detector only when a window needs it."""

    def __init__(self, run: CameraModel, mesh: Mesh | None = None, cached: bool = True) -> None:
        self._run, self._mesh = run, mesh or local_mesh()
        self._cache = ArrayCache(cache_root() / "evidence") if cached else None
        self._size = run.batch * self._mesh.size
        self.ring = LatentRing(run.record.window, self._size, self._mesh)

    @cached_property
    def kernel(self) -> Inference:
        """From cuts and the ring to `Evidence`."""
        settings = self._run.settings
        models = _Models(self._run.detector(), self._run.pose_model() if self._run.reads_pose else None)
        return Inference(models, partial(_evidence, settings=settings.score), self._run.batch, self._mesh)

    def solve_all(
        self, episodes: Iterable[Embedded | EpisodeError]
    ) -> Iterator[tuple[Trajectory, Evidence] | EpisodeError]:
        """In order, and in full batches. An error passes through."""
        mix = mixes_jobs(self._run.settings.cluster)
        solved = packed(self._launch, self._size, map(self._job, episodes), mix)
        for (trajectory, key), evidence in solved:
            if isinstance(trajectory, EpisodeError):
                yield trajectory
                continue
            if self._cache and evidence is None:
                evidence = self._unpacked(self._cache.read(key))
            elif self._cache:
                self._cache.write(key, [_packed(self._checked(evidence))], len(evidence.surprise))
            yield trajectory, evidence

    def solve(self, trajectory: Trajectory, first: int = 0) -> Evidence:
        (solved,) = self.solve_all([Embedded(trajectory, first=first)])
        assert not isinstance(solved, EpisodeError)
        return solved[1]

    def cuts(self, episode: Embedded) -> Iterator[Cut]:
        """In batches of the kernel's size. Their frames are slots, by window, frame and camera."""
        cameras = zip_longest(episode.trajectory.latents, episode.places)
        slots = np.stack([slots_of(*camera) for camera in cameras], axis=1)
        for cut in self._run.cuts(episode.trajectory, self._size, episode.first):
            yield cut._replace(frames=slots[cut.frames])

    def solve_cuts(self, batches: Iterable[Cut]) -> Evidence:
        """Past the cache."""
        return next(packed(self._launch, self._size, [(None, batches)], mix=False))[1]

    def _launch(self, cut: Cut) -> Evidence:
        return self.kernel.launch(cut._replace(frames=self.ring.find(cut.frames)), self.ring.latents)

    def _job(
        self, episode: Embedded | EpisodeError
    ) -> tuple[tuple[Trajectory | EpisodeError, str], Iterable[Cut]]:
        if isinstance(episode, EpisodeError):
            return (episode, ""), ()
        key = self._key(episode.trajectory, episode.first) if self._cache else ""
        return (episode.trajectory, key), () if self._cache and key in self._cache else self.cuts(episode)

    def _key(self, trajectory: Trajectory, first: int) -> str:
        """By the numbers themselves, so that it holds for a run's held-out demonstrations too."""
        content = hashlib.sha256()
        for array in jax.tree.leaves(trajectory):
            content.update(np.ascontiguousarray(array).data)
        return digest(self._detector_key, content.hexdigest(), trajectory.commands.shape, first)

    @cached_property
    def _detector_key(self) -> str:
        run, parts = self._run, {"detector", "detector_options", "model", "score", "compute"}
        settings = run.settings.model_dump(mode="json", include=parts, exclude={"score": {"channels"}})
        weights = [
            file_digest(run.tensor_file(part)) for part in ("detector", POSE_MODEL)[: 1 + run.reads_pose]
        ]
        return digest(_REVISION, weights, settings, asdict(run.record.robot), outside_code_of(run.settings))

    def _checked(self, evidence: Any) -> Evidence:
        window = self._run.record.window
        grid = window.cameras, window.rows, window.columns
        if (
            not isinstance(evidence, Evidence)
            or evidence.surprise.shape[1:] != grid
            or evidence.log_std.shape[1:] != grid[:1]
        ):
            raise UserError(
                f"The detector {self._run.settings.detector} must give an fdjax.Evidence whose surprise has "
                f"the shape (camera, rows, columns), here {grid}, and whose log_std has one number for each "
                "camera."
            )
        if (evidence.surprise < 0).any():
            raise UserError(
                f"The detector {self._run.settings.detector} gave a negative surprise. Square it."
            )
        return evidence

    def _unpacked(self, stored: Float[np.ndarray, "step value"]) -> Evidence:
        """Copied, so that it keeps no file open."""
        window = self._run.record.window
        grid = window.cameras, window.rows, window.columns
        surprise, log_std, pose = map(np.array, np.split(stored, np.cumsum([np.prod(grid), grid[0]]), axis=1))
        return Evidence(surprise.reshape(-1, *grid), log_std, pose if pose.size else None)


def _packed(evidence: Evidence) -> Float[np.ndarray, "step value"]:
    return np.hstack([part.reshape(len(part), -1) for part in evidence if part is not None])
