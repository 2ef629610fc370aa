"""The first stage of training: the VAE, on a capped sample of the trunk's features."""

import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

import numpy as np
from flax import nnx
from safetensors.numpy import save

from fdjax.cluster import hosts
from fdjax.cluster.devices import AXIS
from fdjax.data.windows.batches import Batches, EpisodeSource
from fdjax.encoders.vae import DEVIATION_FLOOR, Vae
from fdjax.nn.weights import initialised, tensors_of
from fdjax.runs.tensor_files import write_tensors
from fdjax.stages.embedding import Attempted, Embedding
from fdjax.stages.plan import Plan
from fdjax.stages.selection import Selection
from fdjax.stages.sharing import in_turn, own_places
from fdjax.stages.survey import Demonstration
from fdjax.storage import mirror
from fdjax.storage.cache import FileCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import atomic, digest
from fdjax.training.inference import Inference
from fdjax.training.loop import Fit, fit

_log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.05
_STATISTICS_BATCHES = 128


def fit_vae(embedding: Embedding, plan: Plan) -> Selection:
    """Leave the trunk and the VAE in the run. Gives the selection without the episodes that prove broken."""
    for part, tensors in plan.given.items():
        if hosts.leading() and not (path := embedding.run.tensor_file(part)).is_file():
            write_tensors(path, tensors)
        hosts.broadcast_file(embedding.run.tensor_file(part))
    return VaeStage(embedding, plan.selection).run()


class VaeStage:
    def __init__(self, embedding: Embedding, selection: Selection) -> None:
        self._embedding, self._selection, self._run = embedding, selection, embedding.run
        self._encoder, self._sample = embedding.encoder, embedding.sample

    def run(self) -> Selection:
        path = self._run.tensor_file("vae")
        if not hosts.gather(path.is_file())[0]:
            self._obtain()
        hosts.broadcast_file(path)
        return self._selection

    def _obtain(self) -> None:
        """Runs that differ only after the latents, such as a sweep's, share the VAE: one trains it."""
        shared, key = FileCache(cache_root() / "vae", ".safetensors"), self._key()
        with in_turn(shared, key) if hosts.leading() else nullcontext(False) as absent:
            vae = self._train() if hosts.gather(absent)[0] else None
            if not hosts.leading():
                return
            if vae is not None:
                with shared.writing(key) as partial:
                    partial.write_bytes(save(tensors_of(vae)))
        with atomic(self._run.tensor_file("vae")) as partial:
            shutil.copyfile(shared.fetch(key), partial)
        mirror.push(self._run.tensor_file("vae"))

    def _key(self) -> str:
        settings = self._run.settings
        recipe = settings.model_dump(include={"seed": True, "vae": True, "vae_train": True})
        parts = (self._selection.trained, self._selection.held_out)
        frames = [
            [camera_frames.key for item in part for camera_frames in self._embedding.camera_frames(item)]
            for part in parts
        ]
        return digest(self._encoder.trunk_key, recipe, frames)

    def _train(self) -> Vae:
        settings, folder = self._run.settings, self._run.folder
        batches = self._batches("trained", 1 - _HELD_OUT_SHARE, "Sampling features")
        held_out = self._batches("held_out", _HELD_OUT_SHARE, "Sampling held-out features")
        vae = initialised(self._run.build_vae, settings.seed)
        if settings.vae.centred:
            _centre(vae, batches)
        stage = Fit(
            "VAE",
            settings.vae_train.sized(len(batches.source)),
            settings.seed,
            replace(batches, places=own_places(batches.size)),
            replace(held_out, places=own_places(batches.size)),
            folder / "checkpoints/vae",
            folder / "logs/vae",
            cluster=settings.cluster,
            keep_best=settings.vae_train.keep_best,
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

    def _batches(self, side: Literal["trained", "held_out"], share: float, title: str) -> Batches:
        counts = self._counts(getattr(self._selection, side), share)

        def sampled(item: Demonstration) -> bool:
            keys = (camera_frames.key for camera_frames in self._embedding.camera_frames(item))
            return all(key in self._sample for key in keys if key in counts)

        def sample(items: Sequence[Demonstration]) -> Iterator[Attempted]:
            jobs = ((item, self._embedding.camera_frames(item)) for item in items)
            return self._encoder.store_features(jobs, counts, self._sample)

        self._selection = self._embedding.each(
            self._selection,
            getattr(self._selection, side),
            sampled,
            sample,
            lambda camera_frames: f"{self._run.folder} {camera_frames.key}",
            title,
        )
        items = getattr(self._selection, side)
        usable = {
            camera_frames.key for item in items for camera_frames in self._embedding.camera_frames(item)
        }
        keys = [key for key in counts if key in usable]
        if not keys:
            return self._batches(side, share, title)
        source = EpisodeSource([counts[key] for key in keys], lambda index: self._sample.read(keys[index]))
        settings = self._run.settings
        return Batches(
            source, lambda frames, index, _: frames[index], settings.vae_train.batch, settings.seed
        )

    def _counts(self, items: Sequence[Demonstration], share: float) -> dict[str, int]:
        """How many frames to take of each view: the first that fit into `share` of the cap. The episodes'
        order is already a shuffle.
        """
        frame_bytes = 2 * math.prod(self._run.record.feature_shape)
        room = max(int(share * self._run.settings.vae.sample_gb * 1e9 / frame_bytes), 1)
        counts = {}
        for camera_frames in (
            camera_frames for item in items for camera_frames in self._embedding.camera_frames(item)
        ):
            if not room:
                break
            counts[camera_frames.key] = min(len(camera_frames.rows), room)
            room -= counts[camera_frames.key]
        return counts


def _centre(vae: Vae, batches: Batches) -> None:
    moments = sum(
        np.stack([batch.mean(axis=0, dtype=np.float64), np.square(batch, dtype=np.float64).mean(axis=0)])
        for batch in batches(0, _STATISTICS_BATCHES)
    )
    mean, square = np.asarray(moments) / _STATISTICS_BATCHES
    vae.centre = nnx.Variable(mean[None].astype(np.float32))
    vae.unit = nnx.Variable(np.full((1, 1, 1, 1), max((square - mean**2).mean(), 1e-10) ** 0.5, np.float32))
