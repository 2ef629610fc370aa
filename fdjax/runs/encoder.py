"""Frames to latents: the trunk, then the VAE, with the latent cache in front."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import groupby, islice
from typing import Any, TypeVar

import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Float, Int

from fdjax.cluster.devices import local_mesh
from fdjax.encoders.vae import Vae, unit_features
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames, Decoder, Order, Wanted
from fdjax.runs.folder import CameraModel
from fdjax.runs.latent_ring import LatentRing
from fdjax.runs.record import outside_code_of
from fdjax.storage.cache import ArrayCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest, file_digest
from fdjax.training.inference import Inference, mixes_jobs, packed

Tag = TypeVar("Tag")
Latents = Float[np.ndarray, "tick rows columns channel"]
Jobs = Iterable[tuple[Tag, Iterable[CameraFrames]]]
Places = dict[str, Int[np.ndarray, "tick"]]
"""In a ring, by the key of the frames."""

# Part of every cache key. Raise it with any change to the code that alters a latent.
_REVISION = 2


class Encoder:
    """Loads each network only when a frame needs it."""

    def __init__(self, run: CameraModel, mesh: Mesh | None = None) -> None:
        self.run, self.decoder = run, Decoder(run)
        self._mesh = mesh or local_mesh()
        self.cache = ArrayCache(cache_root() / "latents")
        self._batch = run.batch * self._mesh.size

    @cached_property
    def trunk_key(self) -> str:
        run = self.run
        weights = (
            None if run.record.trunk is None else (run.record.trunk, file_digest(run.tensor_file("trunk")))
        )
        code = outside_code_of(run.settings).get("trunk")
        return digest(_REVISION, weights, run.trunk_precision, *([code] if code else ()))

    def key(self, camera_frames: CameraFrames) -> str:
        return digest(self._key, camera_frames.key)

    def latents(self, camera_frames: CameraFrames) -> Latents:
        """Memory-mapped from the cache."""
        key = self.key(camera_frames)
        if key not in self.cache:
            for _, error in self.embed([(key, [camera_frames])]):
                if error is not None:
                    raise error
        return self.cache.read(key)

    def embed(
        self, jobs: Jobs[Tag], known: ArrayCache | None = None
    ) -> Iterator[tuple[Tag, EpisodeError | None]]:
        """Each job's tag, in order, once its frames are in the cache or have proved unreadable.

        Frames whose features are all `known` skip the trunk.
        """
        return ((tag, error) for tag, error, _ in self.embed_into(None, jobs, known))

    def embed_into(
        self, ring: LatentRing | None, jobs: Jobs[Tag], known: ArrayCache | None = None
    ) -> Iterator[tuple[Tag, EpisodeError | None, Places]]:
        """The same, and new latents stay in the `ring` too."""
        orders = (
            Order(tag, [Wanted(one, len(one.rows)) for one in many if self._lacks(one, known)])
            for tag, many in jobs
        )
        return self._stored(orders, partial(self.launch, ring=ring), self.cache, self.key)

    def store_features(
        self, jobs: Jobs[Tag], counts: Mapping[str, int], cache: ArrayCache
    ) -> Iterator[tuple[Tag, EpisodeError | None]]:
        """As `embed`, for the trunk's features of the first frames. `counts` and `cache` go by their key."""
        orders = (
            Order(
                tag,
                [Wanted(one, counts[one.key]) for one in many if one.key in counts and one.key not in cache],
            )
            for tag, many in jobs
        )
        stored = self._stored(
            orders, lambda frames: (self.trunk.launch(frames), None), cache, lambda one: one.key
        )
        return ((tag, error) for tag, error, _ in stored)

    def encode(self, frames: Iterable[np.ndarray]) -> Latents:
        """Frames as the decoder gives them, past the cache."""
        return next(packed(self.launch, self._batch, [(None, self._batched(frames))], mix=False))[1][0]

    def altered(self, recipe: object, frames: Iterable[np.ndarray]) -> Latents:
        """Of frames that no dataset holds. The `recipe` says all that they are made of, and how."""
        if (key := digest(self._key, recipe)) not in self.cache:
            latents = self.encode(frames)
            self.cache.write(key, [latents], len(latents))
        return np.array(self.cache.read(key))

    def launch(self, frames: np.ndarray, ring: LatentRing | None = None) -> tuple[Any, Any]:
        """A batch's latents, on the devices, and their places in the `ring`.

        The trunk and the VAE stay two programs, so that stored features give the very same latents.
        """
        latents = self.vae.launch(self.trunk.launch(frames))
        return latents, ring and ring.keep(latents)

    @cached_property
    def trunk(self) -> Inference:
        trunk, batch = self.run.trunk(), self.run.batch
        if trunk is None:
            return Inference(nnx.Module(), lambda _, features: unit_features(features), batch, self._mesh)
        return Inference(
            trunk, lambda trunk, images: unit_features(trunk.features(images)), batch, self._mesh
        )

    @cached_property
    def vae(self) -> Inference[Vae]:
        return Inference(self.run.vae(), Vae.__call__, self.run.batch, self._mesh)

    @cached_property
    def _key(self) -> str:
        return digest(
            self.trunk_key, file_digest(self.run.tensor_file("vae")), self.run.settings.compute.dtype
        )

    def _stored(
        self,
        orders: Iterable[Order[Tag]],
        launch: Callable[[np.ndarray], tuple[Any, Any]],
        cache: ArrayCache,
        key: Callable[[CameraFrames], str],
    ) -> Iterator[tuple[Tag, EpisodeError | None, Places]]:
        """Each batch is written as it comes, so memory does not grow with an episode's length."""
        batches = (
            ((order, wanted), () if frames is None else [frames])
            for order, wanted, frames in self.decoder.batches(orders, self._batch)
        )
        results = packed(launch, self._batch, batches, mixes_jobs(self.run.settings.cluster))
        for order, group in groupby(results, lambda result: result[0][0]):
            places: dict[int, list[np.ndarray]] = {id(one): [] for one in order.wanted}
            with suppress(EpisodeError), ExitStack() as stack:
                writers = {
                    id(one): stack.enter_context(cache.appending(key(one.frames), one.length))
                    for one in order.wanted
                }
                for (_, wanted), (values, where) in islice(group, 1, None):
                    writers[id(wanted)](values)
                    places[id(wanted)] += [] if where is None else [where]
                if order.error:
                    raise order.error
            kept = {
                one.frames.key: np.concatenate(places[id(one)]) for one in order.wanted if places[id(one)]
            }
            yield order.tag, order.error, kept

    def _lacks(self, camera_frames: CameraFrames, known: ArrayCache | None) -> bool:
        """Whether its frames must be read. Known features go into the cache here."""
        key, length = self.key(camera_frames), len(camera_frames.rows)
        if key in self.cache:
            return False
        if (
            known is None
            or camera_frames.key not in known
            or len(features := known.read(camera_frames.key)) < length
        ):
            return True
        self.cache.write(key, self.vae(self._batched(features)), length)
        return False

    def _batched(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        remaining = iter(frames)
        while chunk := list(islice(remaining, self._batch)):
            yield np.stack(chunk)
