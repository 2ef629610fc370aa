"""Demonstrations made to vary as a policy's rollouts do: in pace, in light and in how the camera sits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from fdjax.data.formats.video import Image
from fdjax.data.windows.trajectories import Windowing
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.runtime.score.windows import Window

_MAX_PACE = 2.0
_PAUSE_CHANCE = 0.06
_LONGEST_PAUSE = 4
_NUDGE_SHARE = 0.04


class Excerpt(NamedTuple):
    """One window's part of a trajectory, copied, so that it keeps no file open."""

    latents: tuple[Float[np.ndarray, "tick rows columns channel"], ...]
    """At `ticks`."""
    motion: Motion
    """Around them, with a command for the last tick too."""
    ticks: Int[np.ndarray, "tick"]
    """Counted in `motion`."""


def excerpt(
    lead: int, retimed_share: float, trajectory: Trajectory, start: int, random: np.random.Generator
) -> Excerpt:
    ticks, last = start + np.arange(lead + 1), len(trajectory.states) - 1
    if random.random() < retimed_share:
        ticks = uneven_ticks(lead + 1, random)
        ticks = np.minimum(ticks + max(min(start, last - ticks[-1]), 0), last)
    # A pause holds the command before it; one at the very start, the first command.
    around = np.arange(ticks[0] - 1, ticks[-1] + 1)
    motion = Motion(
        *(values[np.minimum(np.maximum(around, 0), len(values) - 1)] for values in trajectory.motion)
    )
    if around[0] < 0:
        motion.commands[0] = motion.commands[0, 0]
    return Excerpt(tuple(camera[ticks] for camera in trajectory.latents), motion, ticks - around[0])


def windows_of(windowing: Windowing, excerpts: Sequence[Excerpt]) -> Window:
    """Laid end to end, they are retimed and cut all at once: an accelerator would wait for one at a time."""
    latents, motions, ticks = zip(*excerpts, strict=True)
    offsets = np.cumsum([0, *(len(motion.states) for motion in motions[:-1])])
    motion = Motion(*map(np.concatenate, zip(*motions, strict=True)))
    trajectory = Trajectory(
        tuple(map(np.concatenate, zip(*latents, strict=True))),
        *_retimed_motion(motion, (np.stack(ticks) + offsets[:, None]).ravel(), windowing.robot),
    )
    return windowing.cut(trajectory, np.arange(len(excerpts)) * (windowing.lead + 1))


def uneven_ticks(count: int, random: np.random.Generator) -> Int[np.ndarray, "count"]:
    """Ticks from 0 at another pace, with the odd pause. Frames are whole, so a pace of 1.5 is jerky."""
    steps = np.full(count, _MAX_PACE ** random.uniform(-1, 1))
    for pause in np.flatnonzero(random.random(count) < _PAUSE_CHANCE):
        steps[pause : pause + random.integers(1, _LONGEST_PAUSE + 1)] = 0
    ticks = (np.cumsum(steps) + random.random()).astype(np.int64)
    return ticks - ticks[0]


def retimed(trajectory: Trajectory, ticks: Int[np.ndarray, "tick"], robot: RobotSpec) -> Trajectory:
    """At `ticks`, which may repeat and skip, with the commands that would have moved the arm so."""
    return Trajectory(
        tuple(camera[ticks] for camera in trajectory.latents),
        *_retimed_motion(trajectory.motion, ticks, robot),
    )


def _retimed_motion(motion: Motion, ticks: Int[np.ndarray, "tick"], robot: RobotSpec) -> Motion:
    commands = motion.commands
    substeps = commands.shape[1]
    flat = commands.reshape(-1, commands.shape[2])
    pace = np.diff(ticks)[:, None]
    ends = ticks[:-1, None] * substeps + pace * np.arange(1, substeps + 1)
    # A target or a switch is the one in force as each part ends. A velocity adds up over the part.
    parts = ends[..., None] - 1 - np.arange(max(int(pace.max()), 1))
    covered = flat[np.maximum(parts, 0)]
    summed = (covered * (np.arange(parts.shape[-1]) < pace)[:, None, :, None]).sum(axis=2)
    return Motion(np.where(robot.held, covered[:, :, 0], summed), motion.origins[ticks], motion.states[ticks])


def relit(images: Iterable[Image], seed: int, first: int = 0) -> Iterator[Image]:
    """The frames under a light that drifts, from a camera that sits slightly differently."""
    random = np.random.default_rng(seed)
    gain, tint, gamma = random.uniform(-0.3, 0.2), random.uniform(-0.08, 0.08, 3), random.uniform(-0.2, 0.2)
    swing, period, phase = random.uniform(0, 0.2), random.uniform(15, 80), random.uniform(0, 2 * np.pi)
    nudge = random.uniform(-_NUDGE_SHARE, _NUDGE_SHARE, 2)
    curve = np.linspace(0, 1, 256)[:, None] ** np.exp(gamma)
    for index, image in enumerate(images, start=first):
        light = np.exp(gain + tint + swing * np.sin(2 * np.pi * index / period + phase))
        table = np.rint(255 * np.clip(curve * light, 0, 1)).astype(np.uint8)
        yield table[shifted(nudge, image), np.arange(3)]


def shifted(shares: Float[np.ndarray, "2"], image: Image) -> Image:
    """By those shares of its height and width. The edges repeat."""
    rows, columns = (
        np.clip(np.arange(side) + round(share * side), 0, side - 1)
        for side, share in zip(image.shape[:2], shares, strict=True)
    )
    return image[rows][:, columns]


def obstructed(image: Image, random: np.random.Generator) -> tuple[Image, Float[np.ndarray, "height width"]]:
    """Behind a blot that blurs and hides it more or less, and how far the blot covers each pixel."""
    side, angle = len(image), random.uniform(0, np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    places = np.moveaxis(np.indices(image.shape[:2]), 0, -1) / side - random.uniform(0.1, 0.9, 2)
    distance = np.linalg.norm(places @ turn / random.uniform(0.18, 0.5, 2), random.choice([2, 4]), axis=-1)
    cover = np.clip((1 - distance) * random.choice([2, 5, 30]) + 0.5, 0, 1)
    colour = image.mean(axis=(0, 1)) if random.random() < 0.5 else random.uniform(0, 255)
    blur, opacity = side * random.uniform(0.03, 0.09), random.uniform(0.15, 1)
    return blotted(image, cover, blur, opacity, colour + random.normal(0, 12, 3)), cover


def blotted(
    image: Image, cover: Float[np.ndarray, "height width"], blur: float, opacity: float, colour: ArrayLike
) -> Image:
    blurred = gaussian_filter(image.astype(np.float32), (blur, blur, 0))
    blot = (1 - opacity) * blurred + opacity * np.asarray(colour)
    return np.rint(np.clip(image + cover[..., None] * (blot - image), 0, 255)).astype(np.uint8)
