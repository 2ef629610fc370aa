"""Inputs that a bundle carries, with what JAX made of them: the check that this machine scores alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..score.images import prepare_image
from ..score.trace import Evidence
from ..score.trajectory import Trajectory
from .folder import Bundle

if TYPE_CHECKING:
    from jaxtyping import Float, Shaped

    from ..torch_models.network import Network

TOLERANCE = 1e-3


class Sample(NamedTuple):
    frames: Shaped[np.ndarray, "frame height width depth"]
    """As a camera gives them; or features, for a bundle without a trunk."""
    embedded: Float[np.ndarray, "frame rows columns channel"]
    latents: Float[np.ndarray, "camera tick rows columns channel"]
    """This and the next five are a trace of a held-out demonstration."""
    commands: Float[np.ndarray, "tick-1 substep action"]
    origins: Float[np.ndarray, "tick action"]
    states: Float[np.ndarray, "tick joint"]
    surprise: Float[np.ndarray, "step camera rows columns"]
    latitude: Float[np.ndarray, "step camera"]
    """The evidence's `log_std`, under the name that bundles store it by."""
    levels: Float[np.ndarray, "level"]
    pose: Float[np.ndarray, "step value"] | None = None


def deviation(bundle: Bundle, network: Network) -> tuple[float, str]:
    """The largest relative difference from the sample's outputs, and the stage that has it."""
    sample, shape = Sample(**bundle.tensors("sample")), bundle.camera_model.architecture
    frames = [
        prepare_image(frame, shape.trunk.image_size) if shape.trunk else frame for frame in sample.frames
    ]
    trajectory = Trajectory(tuple(sample.latents), sample.commands, sample.origins, sample.states)
    surprise, log_std, pose = network.evidence(bundle.last_window(trajectory))
    found = bundle.readout.read(
        trajectory, Evidence(sample.surprise, sample.latitude, sample.pose), steps=1
    ).levels
    levels = np.array([found.get(name, [np.nan])[0] for name in bundle.camera_model.sample_levels])
    return max(
        (_relative(network.embed(frames), sample.embedded), "latents"),
        (_relative(surprise, sample.surprise[-1]), "surprise"),
        (_relative(np.exp(log_std), np.exp(sample.latitude[-1])), "forecast"),
        (0.0 if pose is None or sample.pose is None else _relative(pose, sample.pose[-1]), "pose"),
        (_relative(levels, sample.levels), "score"),
    )


def _relative(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.nan_to_num(np.abs(found - expected).max() / (np.abs(expected).max() + 1e-30), nan=np.inf))
