"""Frames and commands at any rate, brought to the model's."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def frames_at_rate(length: int, fps: float, rate: float) -> Int[np.ndarray, "tick"]:
    """For each tick of the model's clock, the frame nearest in time; the earlier of two equally near."""
    ticks = np.arange(int(length * rate / fps) + 2)
    frames = np.unique(np.ceil(ticks * fps / rate - 0.5 - 1e-6).astype(np.int64))
    return frames[frames < length]


def resample_commands(
    commands: Float[np.ndarray, "command action"],
    edges: Float[np.ndarray, "command+1"],
    ticks: Float[np.ndarray, "tick"],
    substeps: int,
    absolute: Bool[np.ndarray, "action"],
) -> Float[np.ndarray, "tick-1 substep action"]:
    """Put the commands between each two ticks onto `substeps` equal parts of that interval.

    Command j is in force from `edges[j]` to `edges[j + 1]`. A velocity is averaged over each part. A target
    is interpolated at each part's end, taking it to be reached as it expires; so an interval never depends
    on a command sent at or after the frame that closes it.
    """
    grid = ticks[:-1, None] + np.diff(ticks)[:, None] * np.linspace(0, 1, substeps + 1)
    resampled = np.empty((len(grid), substeps, commands.shape[1]), np.float32)
    for index, column in enumerate(commands.T.astype(np.float64)):
        if absolute[index]:
            resampled[..., index] = np.interp(grid[:, 1:], edges[1:], column)
        else:
            integral = np.concatenate([[0], np.cumsum(column * np.diff(edges))])
            resampled[..., index] = np.diff(np.interp(grid, edges, integral)) / np.diff(grid)
    return resampled


def action_features(
    commands: Float[Any, "*batch horizon substep action"],
    origin: Float[Any, "*batch action"],
    scale: Float[np.ndarray, "action"],
    xp: ModuleType = np,
) -> Float[Any, "*batch horizon feature"]:
    """Commands as the model takes them: relative to `origin`, the state at the window's anchor, and scaled.

    asinh keeps slow motion visible and a rare fast one in range. `xp` is NumPy, or in a kernel JAX's.
    """
    relative = xp.arcsinh((commands - origin[..., None, None, :]) / np.broadcast_to(scale, commands.shape))
    return relative.reshape(*relative.shape[:-2], relative.shape[-2] * relative.shape[-1]).astype(np.float32)
