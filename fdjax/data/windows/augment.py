"""Demonstrations made to vary as a policy's rollouts do: in pace, in light and in how the camera sits."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import PIL.Image
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from fdjax.data.formats.video import Image
from fdjax.runtime.score.robot import RobotSpec
from fdjax.runtime.score.trajectory import Trajectory

MAX_PACE = 2
_PAUSE_CHANCE = 0.06
_LONGEST_PAUSE = 4
_NUDGE_SHARE = 0.04


def uneven_ticks(count: int, random: np.random.Generator) -> Int[np.ndarray, "count"]:
    """Ticks from 0 at another pace, with the odd pause. Frames are whole, so a pace of 1.5 is jerky."""
    steps = np.full(count, MAX_PACE ** random.uniform(-1, 1))
    for pause in np.flatnonzero(random.random(count) < _PAUSE_CHANCE):
        steps[pause : pause + random.integers(1, _LONGEST_PAUSE + 1)] = 0
    ticks = (np.cumsum(steps) + random.random()).astype(np.int64)
    return ticks - ticks[0]


def retimed(trajectory: Trajectory, ticks: Int[np.ndarray, "tick"], robot: RobotSpec) -> Trajectory:
    """At `ticks`, which may repeat and skip, with the commands that would have moved the arm so."""
    commands = retimed_commands(trajectory.commands, ticks, robot, max(int(np.diff(ticks).max()), 1))
    latents = tuple(camera[ticks] for camera in trajectory.latents)
    return Trajectory(latents, commands, trajectory.origins[ticks], trajectory.states[ticks])


def retimed_commands(
    commands: Float[Any, "interval substep action"],
    ticks: Int[Any, "tick"],
    robot: RobotSpec,
    fastest: int,
    first: Int[Any, ""] | int = 0,
    xp: ModuleType = np,
) -> Float[Any, "tick-1 substep action"]:
    """No two `ticks` are more than `fastest` apart, and the episode begins at `first`.

    A pause holds the command before it; one at the very start, the first command.
    """
    substeps, pace = commands.shape[1], xp.diff(ticks)[:, None, None]
    ends = ticks[:-1, None, None] * substeps + pace * np.arange(1, substeps + 1)[None, :, None]
    # A target or a switch is the one in force as each part ends. A velocity adds up over the part.
    back = np.arange(fastest)[None, None]
    covered = commands.reshape(-1, commands.shape[2])[xp.maximum(ends - 1 - back, first * substeps)]
    summed = (covered * (back < pace)[..., None]).sum(axis=2)
    return xp.where(robot.held[None, None], covered[:, :, 0], summed)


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
        yield np.asarray(PIL.Image.fromarray(shifted(nudge, image)).point(table.T.ravel().tolist()))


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
