"""Random trajectories, and datasets of random video."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from fdjax.data.formats.video import Image
from fdjax.data.labels import Label
from fdjax.data.writing.lerobot import write_dataset
from fdjax.detectors.protocol import WindowShape
from fdjax.runtime.score.trajectory import Trajectory

JOINTS = tuple(f"joint{index}.pos" for index in range(6))
FPS, HEIGHT, WIDTH = 30, 480, 640
"""Of LeRobot's usual recording."""

_GRAINS = {64: 100, 16: 40, 4: 8}
"""The brightness of each size of blotch."""


def random_trajectory(shape: WindowShape, ticks: int, random: np.random.Generator) -> Trajectory:
    states = _states(ticks, random)
    frames = (shape.cameras, ticks, shape.rows, shape.columns, shape.channels)
    commands = states[1:, None].repeat(shape.action_features // len(JOINTS), axis=1)
    return Trajectory(tuple(random.standard_normal(frames, np.float32)), commands, states, states)


def random_dataset(folder: Path, cameras: Sequence[str], episodes: int, rows: int, fps: int = FPS) -> Path:
    """LeRobot v3.0, in LeRobot's default AV1."""
    random = np.random.default_rng(0)
    with write_dataset(folder, fps=fps, joints=JOINTS, robot_type="made_up") as writer:
        for _ in range(episodes):
            states = _states(rows + 1, random)
            videos = {f"observation.images.{name}": _panning(rows, random) for name in cameras}
            writer.add("move about", states[:-1], states[1:], videos, Label(success=True))
    return folder


def _states(count: int, random: np.random.Generator) -> Float[np.ndarray, "count joint"]:
    pace, phase = random.uniform(0.05, 0.3, (1, len(JOINTS))), random.uniform(0, 7, (1, len(JOINTS)))
    return (1 + np.sin(np.arange(count)[:, None] * pace + phase)).astype(np.float32)


def _panning(count: int, random: np.random.Generator) -> Iterator[Image]:
    """Over a blotchy scene. Pure noise would take far more decoding than a camera's view."""
    scene = np.full((2 * HEIGHT, 2 * WIDTH, 3), 40, np.uint8)
    for side, brightness in _GRAINS.items():
        blotches = random.integers(0, brightness, (2 * HEIGHT // side, 2 * WIDTH // side, 3), np.uint8)
        scene += blotches.repeat(side, axis=0).repeat(side, axis=1)
    for index in range(count):
        top, left = index % HEIGHT, 3 * index % WIDTH
        yield np.ascontiguousarray(scene[top : top + HEIGHT, left : left + WIDTH])
