"""What the estimator learns from: clips of labelled episodes at uneven pace, some partly played backward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Key

from fdjax.config.progress import ProgressSettings
from fdjax.data.windows.augment import uneven_ticks
from fdjax.progress.network import ProgressNetwork
from fdjax.runtime.score.progress import FINISHED, task_features
from fdjax.runtime.score.trajectory import Trajectory

CLIP_TICKS = 48

_REWOUND_SHARE = 0.5
_WORDLESS_SHARE = 0.1
_DONE_WEIGHT = 0.02


class Labelled(NamedTuple):
    trajectory: Trajectory
    task: str
    success: bool
    progress: Float[np.ndarray, "tick"]


class ProgressExample(NamedTuple):
    latents: Float[np.ndarray, "*batch tick camera rows columns channel"]
    states: Float[np.ndarray, "*batch tick joint"]
    task: Float[np.ndarray, "*batch feature"]
    progress: Float[np.ndarray, "*batch tick"]
    done: Float[np.ndarray, "*batch tick"]
    weight: Float[np.ndarray, "*batch tick"]
    """Zero past the end of a short episode."""


def plain_example(
    rewinds: bool, episode: Labelled, middle: int, random: np.random.Generator
) -> ProgressExample:
    """A clip around the tick `middle`. Its labels follow its frames."""
    last = len(episode.progress) - 1
    ticks = uneven_ticks(CLIP_TICKS, random)
    ticks += max(min(middle - ticks[-1] // 2, last - ticks[-1]), 0)
    if rewinds and random.random() < _REWOUND_SHARE:
        ticks = rewound(ticks, last, random)
    weight, ticks = ticks <= last, np.minimum(ticks, last)
    progress = episode.progress[ticks]
    return ProgressExample(
        np.stack([camera[ticks] for camera in episode.trajectory.latents], axis=1),
        episode.trajectory.states[ticks],
        task_features(episode.task),
        *np.array([progress, (progress >= FINISHED) & episode.success, weight], np.float32),
    )


def training_example(
    settings: ProgressSettings,
    state_scale: Float[np.ndarray, "joint"],
    episode: Labelled,
    middle: int,
    random: np.random.Generator,
) -> ProgressExample:
    """Disturbed alike in all its frames, as by other light or clutter, and now and then without its task."""
    example = plain_example(settings.rewinds, episode, middle, random)
    latents, shape = example.latents, example.latents.shape[1:]
    latents += settings.noise * random.standard_normal(shape, np.float32)
    latents += settings.noise * random.standard_normal(shape[-1], np.float32)
    latents *= random.random((*shape[:-1], 1)) >= settings.hidden_share
    offsets = settings.noise * state_scale * random.standard_normal(len(state_scale))
    return example._replace(
        states=example.states + offsets.astype(np.float32),
        task=example.task * (random.random() >= _WORDLESS_SHARE),
    )


def rewound(
    ticks: Int[np.ndarray, "tick"], last: int, random: np.random.Generator
) -> Int[np.ndarray, "tick"]:
    """Forward up to some tick no later than `last`, backward for a while, and then forward again."""
    steps = np.diff(ticks, prepend=0)
    turn = random.integers(1, np.count_nonzero(ticks <= last) + 1)
    steps[turn : turn + random.integers(1, len(ticks) // 2)] *= -1
    return np.maximum(steps.cumsum(), 0)


def example_loss(
    network: ProgressNetwork, example: ProgressExample, _: Key[Array, "batch"]
) -> Float[Array, ""]:
    logits = network(*map(jnp.asarray, example[:3]))
    errors = jnp.square(jax.nn.sigmoid(logits[..., 0]) - example.progress)
    done = optax.sigmoid_binary_cross_entropy(logits[..., 1], example.done)
    return jnp.mean(example.weight * (errors + _DONE_WEIGHT * done))
