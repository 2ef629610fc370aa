"""Frames to latents: the trunk, then the VAE, with the latent cache in front."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Float, Float16

from fdjax.cluster.devices import local_mesh
from fdjax.data.episodes import Episode
from fdjax.data.windows.augment import relit
from fdjax.encoders.vae import Vae, unit_features
from fdjax.errors import EpisodeError
from fdjax.runs.folder import CameraModel
from fdjax.runs.record import outside_code_of
from fdjax.runtime.score.images import prepare_image
from fdjax.storage.cache import ArrayCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest, file_digest
from fdjax.storage.threads import read_ahead
from fdjax.training.inference import Inference, host_threads, mixes_jobs, packed

Tag = TypeVar("Tag")
Features = Float16[np.ndarray, "frame rows columns feature"]
Latents = Float[np.ndarray, "tick rows columns channel"]

# Part of every cache key. Raise it with any change to the code that alters a latent.
_REVISION = 1
# For each thread that decodes.
_READ_AHEAD_BYTES = 48 * 2**20


@dataclass(frozen=True)
class CameraFrames:
    """One view of one episode, at the model's rate."""

    episode: Episode
    view: str
    rows: Sequence[int]
    key: str
    """A digest of the frames."""
    copy: int = 0
    """0 as recorded; otherwise which relit copy."""

    @classmethod
    def of(cls, episode: Episode, view: str, rows: Sequence[int]) -> "CameraFrames":
        return cls(episode, view, rows, digest(episode.content(view), list(rows)))

    def relit(self, copy: int) -> "CameraFrames":
        return (
            CameraFrames(self.episode, self.view, self.rows, digest(self.key, copy), copy) if copy else self
        )


@dataclass
class _Order(Generic[Tag]):
    tag: Tag
    missing: list[CameraFrames]
    error: EpisodeError | None = None


class Encoder:
    """Loads each network only when a frame needs it."""

    def __init__(self, run: CameraModel, mesh: Mesh | None = None) -> None:
        self.run = run
        self._mesh = mesh or local_mesh()
        self.cache = ArrayCache(cache_root() / "latents")
        self._batch = run.settings.compute.batch * self._mesh.size

    @cached_property
    def trunk_key(self) -> str:
        run = self.run
        weights = (
            None if run.record.trunk is None else (run.record.trunk, file_digest(run.tensor_file("trunk")))
        )
        code = outside_code_of(run.settings).get("trunk")
        return digest(_REVISION, weights, run.settings.compute.precision, *([code] if code else ()))

    def key(self, camera_frames: CameraFrames) -> str:
        return digest(self._key, camera_frames.key)

    def latents(self, camera_frames: CameraFrames, known: Features | None = None) -> Latents:
        """Memory-mapped from the cache. `known` holds the frames' features, if they are at hand."""
        key = self.key(camera_frames)
        if key not in self.cache:
            for _, error in self.embed([(key, [camera_frames])], lambda _: known):
                if error is not None:
                    raise error
        return self.cache.read(key)

    def embed(
        self,
        jobs: Iterable[tuple[Tag, Iterable[CameraFrames]]],
        known: Callable[[CameraFrames], Features | None] = lambda _: None,
    ) -> Iterator[tuple[Tag, EpisodeError | None]]:
        """Each job's tag, in order, once its frames are in the cache or have proved unreadable.

        Threads decode the next jobs meanwhile. Frames whose features are all `known` skip the trunk.
        """
        orders = (_Order(tag, [one for one in many if self._lacks(one, known)]) for tag, many in jobs)
        depth = max(_READ_AHEAD_BYTES // (self._batch * self._frame_bytes), 1)
        decoded = read_ahead(((order, self._decoded(order)) for order in orders), host_threads(), depth)
        for order, latents in self.encode_all(decoded):
            for camera_frames in () if order.error else order.missing:
                count = len(camera_frames.rows)
                self.cache.write(self.key(camera_frames), [latents[:count]], count)
                latents = latents[count:]
            yield order.tag, order.error

    def encode_all(self, jobs: Iterable[tuple[Tag, Iterable[np.ndarray]]]) -> Iterator[tuple[Tag, Latents]]:
        """Each job's chunks of frames, past the cache. The features never leave the devices.

        The trunk and the VAE stay two programs, so that stored features give the very same latents.
        """
        mix = mixes_jobs(self.run.settings.cluster)
        return packed(lambda frames: self.vae.launch(self.trunk.launch(frames)), self._batch, jobs, mix)

    def encode(self, frames: Iterable[np.ndarray]) -> Latents:
        """Frames as `frames` gives them, past the cache."""
        return next(self.encode_all([(None, self._batched(frames))]))[1]

    def frames(self, camera_frames: CameraFrames, start: int, stop: int) -> Iterator[np.ndarray]:
        """What the trunk takes: resized images, or the precomputed features that replace it."""
        if start == stop:
            return iter(())
        trunk, rows = self.run.record.trunk, camera_frames.rows
        if trunk is None:
            return map(self._checked, camera_frames.episode.features(camera_frames.view, rows[start:stop]))
        images = camera_frames.episode.images(camera_frames.view, rows[start:stop])
        prepared = (prepare_image(image, self.run.settings.trunk.image_size) for image in images)
        return relit(prepared, int(camera_frames.key[:8], 16), start) if camera_frames.copy else prepared

    def features(self, frames: Iterable[np.ndarray]) -> Iterator[Features]:
        """A thread decodes while the trunk works."""
        for _, batches in read_ahead([(None, self._batched(frames))], threads=0, depth=2):
            yield from self.trunk(batches)

    @cached_property
    def _key(self) -> str:
        return digest(self.trunk_key, file_digest(self.run.tensor_file("vae")))

    @cached_property
    def trunk(self) -> Inference:
        trunk, batch = self.run.trunk(), self.run.settings.compute.batch
        if trunk is None:
            return Inference(nnx.Module(), lambda _, features: unit_features(features), batch, self._mesh)
        return Inference(
            trunk, lambda trunk, images: unit_features(trunk.features(images)), batch, self._mesh
        )

    @cached_property
    def vae(self) -> Inference[Vae]:
        return Inference(self.run.vae(), Vae.__call__, self.run.settings.compute.batch, self._mesh)

    @property
    def _frame_bytes(self) -> int:
        record, side = self.run.record, self.run.settings.trunk.image_size
        return 4 * math.prod(record.feature_shape) if record.trunk is None else 3 * side**2

    def _lacks(self, camera_frames: CameraFrames, known: Callable[[CameraFrames], Features | None]) -> bool:
        """Whether its frames must be read. Known features go into the cache here."""
        key = self.key(camera_frames)
        if key in self.cache:
            return False
        features = known(camera_frames)
        if features is None or len(features) < len(camera_frames.rows):
            return True
        self.cache.write(key, self.vae(self._batched(features)), len(camera_frames.rows))
        return False

    def _decoded(self, order: _Order) -> Iterator[np.ndarray]:
        try:
            for camera_frames in order.missing:
                yield from self._batched(self.frames(camera_frames, 0, len(camera_frames.rows)))
        except EpisodeError as error:
            order.error = error

    def _batched(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        remaining = iter(frames)
        while chunk := list(islice(remaining, self._batch)):
            yield np.stack(chunk)

    def _checked(
        self, features: Float[np.ndarray, "rows columns feature"]
    ) -> Float[np.ndarray, "rows columns feature"]:
        expected = self.run.record.feature_shape
        if features.shape != expected:
            raise EpisodeError(f"its features have shape {features.shape}, where the run takes {expected}")
        if not np.isfinite(features).all():
            raise EpisodeError("its features are not finite")
        return features
