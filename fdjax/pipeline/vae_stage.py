"""The first stage of training: the VAE, on a capped sample of the trunk's features."""

import logging
import math
import shutil
from collections.abc import Iterator, Sequence

import numpy as np
from flax import nnx

from fdjax.data.batches import Batches, EpisodeSource
from fdjax.data.cache import ArrayCache, cache_root
from fdjax.files import atomic, digest
from fdjax.models.vae import DEVIATION_FLOOR, Vae
from fdjax.models.weights import initialised, tensors_of
from fdjax.pipeline.encoder import Encoder, Footage
from fdjax.pipeline.selection import Demonstration, Selection
from fdjax.pipeline.tensor_files import write_tensors
from fdjax.training.devices import AXIS
from fdjax.training.inference import Inference
from fdjax.training.loop import Stage, fit

_log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.05
_STATISTICS_BATCHES = 128


class VaeStage:
    def __init__(self, encoder: Encoder, selection: Selection) -> None:
        self._encoder, self._selection, self._run = encoder, selection, encoder.run
        self._sample = ArrayCache(self._run.folder / "sample")

    def run(self) -> None:
        """Leave the VAE in the run, and every episode's latents in the cache."""
        path = self._run.tensor_file("vae")
        if not path.is_file():
            # Runs that differ only after the latents, such as baselines and ablations, share the VAE.
            shared = cache_root() / "vae" / f"{self._key()}.safetensors"
            if not shared.is_file():
                write_tensors(shared, tensors_of(self._train()))
            with atomic(path) as partial:
                shutil.copyfile(shared, partial)
        self._selection.each([*self._selection.trained, *self._selection.held_out], self._embed, "Embedding")
        shutil.rmtree(self._sample.folder, ignore_errors=True)

    def _key(self) -> str:
        settings = self._run.settings
        recipe = settings.model_dump(include={"seed": True, "vae": True, "vae_train": True})
        parts = (self._selection.trained, self._selection.held_out)
        frames = [[footage.key for item in part for footage in self._footage(item)] for part in parts]
        return digest(self._encoder.trunk_key, recipe, frames)

    def _footage(self, item: Demonstration) -> Iterator[Footage]:
        return (footage.relit(copy) for copy in self._run.copies for footage in item.footage)

    def _embed(self, item: Demonstration) -> None:
        for footage in self._footage(item):
            self._encoder.latents(
                footage, self._sample.read(footage.key) if footage.key in self._sample else None
            )

    def _train(self) -> Vae:
        settings, folder = self._run.settings, self._run.folder
        batches = self._batches(self._selection.trained, 1 - _HELD_OUT_SHARE, "Sampling features")
        held_out = self._batches(self._selection.held_out, _HELD_OUT_SHARE, "Sampling held-out features")
        vae = initialised(self._encoder.build_vae, settings.seed)
        if settings.vae.centred:
            _centre(vae, batches)
        stage = Stage(
            "VAE",
            settings.vae_train,
            settings.seed,
            batches,
            held_out,
            folder / "checkpoints/vae",
            folder / "logs/vae",
        )
        loss = fit(vae, lambda vae, features, keys: vae.loss(features, keys, AXIS), stage)
        _log.info("The VAE's held-out loss is %.4g.", loss)
        means = Inference(vae, Vae.__call__, settings.vae_train.batch)(batches(0, _STATISTICS_BATCHES))
        latents = np.concatenate(list(means))
        deviation = np.maximum(latents.std(axis=(0, 1, 2), keepdims=True, dtype=np.float64), DEVIATION_FLOOR)
        vae.mean = nnx.Variable(
            latents.mean(axis=(0, 1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
        )
        vae.deviation = nnx.Variable(deviation.astype(np.float32))
        return vae

    def _batches(self, items: Sequence[Demonstration], share: float, title: str) -> Batches:
        """Over the first episodes that fit into `share` of the cap. Their order is already a shuffle."""
        settings, record = self._run.settings, self._run.record
        frame_bytes = 2 * math.prod(record.feature_shape)
        room = max(int(share * settings.vae.sample_gb * 1e9 / frame_bytes), 1)
        counts: dict[str, int] = {}

        def sample(item: Demonstration) -> None:
            nonlocal room
            for footage in self._footage(item):
                if count := min(len(footage.rows), room):
                    if footage.key not in self._sample:
                        features = self._encoder.features(self._encoder.frames(footage, 0, count))
                        self._sample.write(footage.key, features, count)
                    counts[footage.key] = count
                    room -= count

        self._selection.each(list(items), sample, title)
        keys = list(counts)
        source = EpisodeSource(list(counts.values()), lambda index: self._sample.read(keys[index]))
        return Batches(
            source, lambda frames, index, _: frames[index], settings.vae_train.batch, settings.seed
        )


def _centre(vae: Vae, batches: Batches) -> None:
    moments = sum(
        np.stack([batch.mean(axis=0, dtype=np.float64), np.square(batch, dtype=np.float64).mean(axis=0)])
        for batch in batches(0, _STATISTICS_BATCHES)
    )
    mean, square = np.asarray(moments) / _STATISTICS_BATCHES
    vae.centre = nnx.Variable(mean[None].astype(np.float32))
    vae.unit = nnx.Variable(np.full((1, 1, 1, 1), max((square - mean**2).mean(), 1e-10) ** 0.5, np.float32))
