"""A policy's rollouts: their perturbations, their ticks, and the identity of their hidden states."""

import hashlib

import numpy as np
from jaxtyping import Float

from fdjax.data.episodes import Episode
from fdjax.runtime.score.actions import frames_at_rate
from fdjax.storage.files import digest

_UNPERTURBED = ("", "none")


def is_perturbed(episode: Episode) -> bool:
    return episode.meta.perturbation not in _UNPERTURBED


def vectors_digest(vectors: Float[np.ndarray, "tick feature"]) -> str:
    return digest(hashlib.sha256(vectors.tobytes()).hexdigest())


def rows_at_rate(episode: Episode) -> list[int]:
    dataset = episode.dataset
    return frames_at_rate(episode.meta.length, dataset.info.fps, dataset.settings.rate).tolist()
