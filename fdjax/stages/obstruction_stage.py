"""The stage of training that teaches the channel `obstruction`, on frames with made-up blots."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Key

from fdjax.config.training import TrainSettings
from fdjax.data.windows.augment import obstructed
from fdjax.detectors.protocol import WindowShape
from fdjax.nn.weights import Init, Tensors, initialised, tensors_of
from fdjax.runs.decoding import CameraFrames
from fdjax.runtime.score.channels.obstruction import obstruction_logits
from fdjax.stages.embedding import Embedding
from fdjax.stages.selection import Selection
from fdjax.stages.side_models import drawn_batches, fit_side_model
from fdjax.stages.survey import Demonstration

_SCHEDULE = TrainSettings(
    steps=600, batch=32, learning_rate=6e-3, warmup=30, weight_decay=0.05, checkpoint_every=600
)
_WIDTH = 48
_NOISE = 0.1
_EPISODES = 32
_BLOTS = 14
_CLEAN = 64
"""Those two are frames of each episode."""


class _Examples(NamedTuple):
    latents: Float[Any, "batch camera rows columns channel"]
    cover: Float[Any, "batch camera rows columns"]


class _Classifier(nnx.Module):
    def __init__(self, shape: WindowShape, init: Init) -> None:
        self.stem = nnx.Param(init((9 * shape.channels, _WIDTH), (9 * shape.channels) ** -0.5))
        self.positions = nnx.Param(init((shape.cameras, shape.rows, shape.columns, _WIDTH), 0.2))
        self.hidden = nnx.Param(init((_WIDTH, _WIDTH), _WIDTH**-0.5))
        self.context = nnx.Param(init((_WIDTH, _WIDTH), 0.0))
        self.head = nnx.Param(init((_WIDTH,), _WIDTH**-0.5))

    def loss(self, examples: _Examples, keys: Key[Array, "batch"]) -> Float[Array, ""]:
        noise = jax.vmap(partial(jax.random.normal, shape=examples.latents.shape[1:]))(keys)
        logits = obstruction_logits(jnp, nnx.to_pure_dict(nnx.state(self)), examples.latents + _NOISE * noise)
        return optax.sigmoid_binary_cross_entropy(logits, examples.cover).mean()


def fit_obstruction(embedding: Embedding, selection: Selection) -> Tensors:
    """Nothing for precomputed features, which cannot be blotted."""
    run = embedding.run
    if run.record.trunk is None:
        return {}
    classifier = initialised(partial(_Classifier, run.record.window), run.settings.seed)
    trained, held_out = (
        partial(_batches, _examples(embedding, items))
        for items in (selection.trained[:_EPISODES], selection.held_out[:1])
    )
    fit_side_model(run, "obstruction classifier", classifier, _Classifier.loss, _SCHEDULE, trained, held_out)
    return tensors_of(classifier)


def _batches(parts: Sequence[_Examples], seed: int, size: int, start: int, stop: int) -> Iterator[_Examples]:
    """A quarter is blotted."""
    blotted, clean = (len(part.cover) for part in parts)
    whole = _Examples(*map(np.concatenate, zip(*parts, strict=True)))
    chances = np.repeat([0.25 / blotted, 0.75 / clean], [blotted, clean])
    for places in drawn_batches(chances, seed, size, start, stop):
        yield _Examples(whole.latents[places], whole.cover[places])


def _examples(embedding: Embedding, items: Sequence[Demonstration]) -> tuple[_Examples, _Examples]:
    """Blotted frames, and clean ones."""
    run, encoder = embedding.run, embedding.encoder
    random, grid = (
        np.random.default_rng(run.settings.seed),
        (run.record.window.rows, run.record.window.columns),
    )
    latents, covers, clean = [], [], []
    for item in items:
        rows = sorted(random.permutation(item.rows)[:_BLOTS].tolist())
        blots = [
            obstructed(frame, random)
            for view in run.views
            for frame in encoder.decoder.frames(CameraFrames.of(item.episode, view, rows), 0, len(rows))
        ]
        shape = len(run.views), len(rows), *grid
        latents.append(encoder.encode(frame for frame, _ in blots).reshape(*shape, -1).swapaxes(0, 1))
        pixels = np.array([cover for _, cover in blots], np.float32)
        covers.append(_by_patch(pixels, grid).reshape(shape).swapaxes(0, 1))
        for copy in run.copies:
            ticks = random.permutation(len(item.rows))[:_CLEAN]
            clean.append(
                np.stack([camera[ticks] for camera in embedding.trajectory(item, copy).latents], axis=1)
            )
    plain = np.concatenate(clean)
    return _Examples(np.concatenate(latents), np.concatenate(covers)), _Examples(
        plain, np.zeros(plain.shape[:-1], np.float32)
    )


def _by_patch(
    pixels: Float[np.ndarray, "frame side side"], grid: tuple[int, int]
) -> Float[np.ndarray, "frame rows columns"]:
    """The value at the middle of each patch."""
    rows, columns = (((np.arange(count) + 0.5) * pixels.shape[1] / count).astype(int) for count in grid)
    return pixels[:, rows][:, :, columns]
