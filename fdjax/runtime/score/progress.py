"""The progress estimator in NumPy, as offline scoring and the robot both run it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..verdict import Fault
from .members import MemberScores, Ticks, Watch
from .trace import recent

if TYPE_CHECKING:
    from jaxtyping import Float, Int

LAGS = (0, 1, 2, 4, 8, 16, 24)
"""How many ticks ago each of the frames that an estimate sees was taken."""
TASK_FEATURES = 1024
FINISHED = 0.9
"""A success is done from this progress on."""

_SHORTFALL_TICKS = 30
_PACE_SHARE = 0.7
_NORM_EPSILON = 1e-6


class ProgressEstimator:
    explanation = "Progress has fallen, or has stopped short of the end."

    def __init__(self, settings: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        self._pace, self._tensors = settings["pace"], tensors

    def watch(self, task: str) -> Watch:
        instruction = self._linear("task", task_features(task))
        frames, progress = np.zeros((0, len(self._tensors["view.bias"])), np.float32), np.zeros(0)

        def follow(ticks: Ticks) -> MemberScores:
            nonlocal frames, progress
            count = len(ticks.states)
            frames = np.concatenate([frames[-max(LAGS) :], self._frames(ticks)])
            history = self._linear("history", frames[lagged(len(frames))[-count:]].reshape(count, -1))
            logits = self._mlp("head", np.maximum(history + instruction, 0)).astype(np.float64)
            if not np.isfinite(logits).all():
                raise Fault("not finite", "the progress is not finite. Check the frames and the joints.")
            progress = np.concatenate([progress[-_SHORTFALL_TICKS:], 0.5 + 0.5 * np.tanh(logits[:, 0] / 2)])
            return MemberScores(shortfall(progress, self._pace)[-count:], progress[-count:], logits[:, 1] > 0)

        return follow

    def _frames(self, ticks: Ticks) -> Float[np.ndarray, "tick width"]:
        patches = np.maximum(self._linear("patch", np.stack(ticks.latents, axis=1)), 0)
        joints = (ticks.states - self._tensors["mean"]) * self._tensors["gain"]
        frames = self._linear("view", patches.reshape(len(joints), -1)) + self._linear("joints", joints)
        return _normalised(frames + self._mlp("frame", _normalised(frames)))

    def _linear(
        self, name: str, x: Float[np.ndarray, "*batch inputs"]
    ) -> Float[np.ndarray, "*batch outputs"]:
        return x @ self._tensors[f"{name}.kernel"] + self._tensors[f"{name}.bias"]

    def _mlp(self, name: str, x: Float[np.ndarray, "tick inputs"]) -> Float[np.ndarray, "tick outputs"]:
        x = self._linear(f"{name}.up", x)
        return self._linear(f"{name}.down", x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))


def task_features(task: str) -> Float[np.ndarray, "feature"]:
    """The instruction's words and pairs of words, hashed. One that training never saw has no effect."""
    words = re.findall(r"\w+", task.casefold())
    features = np.zeros(TASK_FEATURES, np.float32)
    for term in (*words, *map(" ".join, pairwise(words))):
        features[zlib.crc32(term.encode()) % TASK_FEATURES] = 1
    return features


def lagged(count: int) -> Int[np.ndarray, "count lag"]:
    """The ticks that each estimate sees. Before the first tick, the first stands in."""
    return np.maximum(np.arange(count)[:, None] - np.array(LAGS), 0)


def shortfall(progress: Float[np.ndarray, "tick"], pace: float) -> Float[np.ndarray, "tick"]:
    """How far progress is below where a slow success would have taken it from any recent tick.

    So it grows both when progress falls and when it stands still short of the end.
    """
    past = recent(progress, _SHORTFALL_TICKS)
    ago = np.minimum(np.arange(_SHORTFALL_TICKS)[::-1], np.arange(len(progress))[:, None])
    expected = np.maximum(np.minimum(past + _PACE_SHARE * pace * ago, FINISHED), past)
    return expected.max(axis=1) - progress


def _normalised(x: Float[np.ndarray, "tick width"]) -> Float[np.ndarray, "tick width"]:
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + _NORM_EPSILON)
