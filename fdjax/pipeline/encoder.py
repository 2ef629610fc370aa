"""Frames to latents: the trunk, then the VAE, with the latent cache in front."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import chain, islice

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float, Float16

from fdjax.data.augment import relit
from fdjax.data.cache import ArrayCache, cache_root
from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError
from fdjax.files import digest, file_digest
from fdjax.models.dinov2 import Dinov2
from fdjax.models.vae import Vae, unit_features
from fdjax.models.weights import Init, restored
from fdjax.pipeline.run import Run
from fdjax.pipeline.tensor_files import read_tensors
from fdjax.runtime.images import prepare_image
from fdjax.training.devices import local_mesh
from fdjax.training.inference import Inference

FeatureChunks = Iterator[Float16[np.ndarray, "frame rows columns feature"]]
Latents = Float[np.ndarray, "tick rows columns channel"]

# Part of every cache key. Raise it with any change to the code that alters a latent.
_REVISION = 1


@dataclass(frozen=True)
class Footage:
    """One view of one episode, at the model's rate."""

    episode: Episode
    view: str
    rows: Sequence[int]
    key: str
    """A digest of the frames."""
    copy: int = 0
    """0 as recorded; otherwise which relit copy."""

    @classmethod
    def of(cls, episode: Episode, view: str, rows: Sequence[int]) -> "Footage":
        return cls(episode, view, rows, digest(episode.content(view), list(rows)))

    def relit(self, copy: int) -> "Footage":
        return Footage(self.episode, self.view, self.rows, digest(self.key, copy), copy) if copy else self


class Encoder:
    """Loads each network only when a frame needs it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.cache = ArrayCache(cache_root() / "latents")
        self._batch = run.settings.compute.batch * local_mesh().size

    @cached_property
    def trunk_key(self) -> str:
        shape = self.run.record.trunk
        weights = None if shape is None else (asdict(shape), file_digest(self.run.tensor_file("trunk")))
        return digest(_REVISION, weights, self.run.settings.compute.precision)

    def key(self, footage: Footage) -> str:
        return digest(self._key, footage.key)

    def latents(self, footage: Footage, known: Float16[np.ndarray, "frame ..."] | None = None) -> Latents:
        """Memory-mapped from the cache.

        `known` holds the features of the first frames, if some are at hand.
        """
        key = self.key(footage)
        if key not in self.cache:
            count = 0 if known is None else len(known)
            stored = self._batched(() if known is None else known)
            features = chain(stored, self.features(self.frames(footage, count, len(footage.rows))))
            self.cache.write(key, self._vae(features), len(footage.rows))
        return self.cache.read(key)

    def encode(self, frames: Iterable[np.ndarray]) -> Latents:
        """Frames as `frames` gives them, past the cache."""
        return np.concatenate(list(self._vae(self.features(frames))))

    def frames(self, footage: Footage, start: int, stop: int) -> Iterator[np.ndarray]:
        """What the trunk takes: resized images, or the precomputed features that replace it."""
        if start == stop:
            return iter(())
        trunk, rows = self.run.record.trunk, footage.rows
        if trunk is None:
            return map(self._checked, footage.episode.features(footage.view, rows[start:stop]))
        images = footage.episode.images(footage.view, rows[start:stop])
        prepared = (prepare_image(image, trunk.image_size) for image in images)
        return relit(prepared, int(footage.key[:8], 16), start) if footage.copy else prepared

    def features(self, frames: Iterable[np.ndarray]) -> FeatureChunks:
        batches = self._batched(frames)
        for first in batches:
            yield from self._trunk(chain([first], batches))

    def build_vae(self, init: Init) -> Vae:
        return Vae(self.run.record.feature_shape, self.run.settings.vae, self._dtype, init)

    @property
    def _dtype(self) -> jnp.dtype:
        return jnp.dtype(self.run.settings.compute.precision)

    @cached_property
    def _key(self) -> str:
        return digest(self.trunk_key, file_digest(self.run.tensor_file("vae")))

    @cached_property
    def _trunk(self) -> Inference:
        shape, batch = self.run.record.trunk, self.run.settings.compute.batch
        if shape is None:
            return Inference(nnx.Module(), lambda _, features: unit_features(features), batch)
        trunk = restored(partial(Dinov2, shape, self._dtype), read_tensors(self.run.tensor_file("trunk")))
        return Inference(trunk, lambda trunk, images: unit_features(trunk(images)), batch)

    @cached_property
    def _vae(self) -> Inference[Vae]:
        vae = restored(self.build_vae, read_tensors(self.run.tensor_file("vae")))
        return Inference(vae, Vae.__call__, self.run.settings.compute.batch)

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
