"""SAFE's two probes, as they score: offline and on the robot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..verdict import Fault
from .members import MemberScores, Ticks, Watch
from .trace import root_mean_square

if TYPE_CHECKING:
    from jaxtyping import Float, Int

LEAST_UNIT = 0.25
"""Of a probe's scale. One that was sure of a few successes would otherwise drown the rest of a fusion."""

_SIZE_MARGIN = 10
_HOLD_MARGIN = 3
_LEAST_HOLD = 20


@dataclass(frozen=True)
class Limits:
    """Beyond these a vector is broken. A probe would give it some score, and that may be a low one."""

    size: float
    """Of the standardised vector's root mean square."""
    hold: int
    """Ticks for which it may stay the same, as it does while a chunk of actions plays."""
    zeros: bool
    """Whether it may be all zero."""

    @classmethod
    def fit(
        cls, episodes: Sequence[Float[np.ndarray, "_tick feature"]], tensors: Mapping[str, np.ndarray]
    ) -> Limits:
        size = max(root_mean_square(standardised(vectors, tensors)).max() for vectors in episodes)
        hold = max(_holds(vectors, None, 0).max() for vectors in episodes)
        zeros = any(not vectors.any(axis=1).all() for vectors in episodes)
        return cls(_SIZE_MARGIN * float(size), max(_HOLD_MARGIN * int(hold), _LEAST_HOLD), zeros)


class Probe:
    """The MLP's score is the running sum of its outputs, and the LSTM's is its output."""

    explanation = "The policy's hidden state looks as it did in its failures."

    def __init__(self, settings: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
        self.features: str = settings["features"]
        self.recurrent: bool = settings["network"] == "lstm"
        self.limits, self.tensors = Limits(**settings["limits"]), tensors

    def watch(self, task: str) -> Watch:
        return _Watch(self)

    def curve(self, vectors: Float[np.ndarray, "tick feature"]) -> Float[np.ndarray, "tick"]:
        """Of a whole episode."""
        return _Watch(self)(Ticks((), vectors[:, :0], {self.features: vectors})).values

    def linear(self, layer: str, x: Float[np.ndarray, "tick inputs"]) -> Float[np.ndarray, "tick outputs"]:
        return x @ self.tensors[f"{layer}.kernel"] + self.tensors[f"{layer}.bias"]


def standardised(
    vectors: Float[np.ndarray, "tick feature"], tensors: Mapping[str, np.ndarray]
) -> Float[np.ndarray, "tick feature"]:
    return (vectors - tensors["mean"]) / tensors["deviation"]


class _Watch:
    def __init__(self, probe: Probe) -> None:
        self._probe, self._sum = probe, 0.0
        self._hidden = self._cell = np.zeros(len(probe.tensors["output.kernel"]), np.float32)
        self._last: Float[np.ndarray, "feature"] | None = None
        self._held = 0

    def __call__(self, ticks: Ticks) -> MemberScores:
        probe = self._probe
        inputs = probe.linear("input", self._checked(ticks.features[probe.features]))
        hidden = np.stack(list(map(self._step, inputs))) if probe.recurrent else np.maximum(inputs, 0)
        values = _sigmoid(probe.linear("output", hidden)[:, 0].astype(np.float64))
        if not probe.recurrent:
            values = self._sum + values.cumsum()
            self._sum = values[-1]
        return MemberScores(values)

    def _step(self, inputs: Float[np.ndarray, "gate"]) -> Float[np.ndarray, "width"]:
        write, keep, show, new = (inputs + self._hidden @ self._probe.tensors["recurrent"]).reshape(4, -1)
        self._cell = _sigmoid(keep + 1) * self._cell + _sigmoid(write) * np.tanh(new)
        self._hidden = _sigmoid(show) * np.tanh(self._cell)
        return self._hidden

    def _checked(self, vectors: Float[np.ndarray, "tick feature"]) -> Float[np.ndarray, "tick feature"]:
        """Standardised."""
        probe, width = self._probe, len(self._probe.tensors["mean"])

        def fault(symptom: str) -> Fault:
            return Fault("features", f"{probe.features!r} {symptom}. Record the layer as for training.")

        if vectors.shape[1] != width:
            raise fault(f"has {vectors.shape[1]} numbers, where training had {width}")
        if not np.isfinite(vectors).all():
            raise fault("is not finite")
        if not (probe.limits.zeros or vectors.any(axis=1).all()):
            raise fault("is all zero, as it never was in training")
        holds = _holds(vectors, self._last, self._held)
        self._last, self._held = vectors[-1], holds[-1]
        if holds.max() > probe.limits.hold:
            raise fault(f"has not changed for over {probe.limits.hold} ticks")
        inputs = standardised(vectors, probe.tensors)
        if root_mean_square(inputs.astype(np.float64)).max() > probe.limits.size:
            raise fault(f"lies over {_SIZE_MARGIN} times as far from its mean as it ever did in training")
        return inputs


def _holds(
    vectors: Float[np.ndarray, "tick feature"], last: Float[np.ndarray, "feature"] | None, held: int
) -> Int[np.ndarray, "tick"]:
    """For how many ticks each vector has stood, given that `last` before them had stood for `held`."""
    changed = np.append(last is None or (vectors[0] != last).any(), (vectors[1:] != vectors[:-1]).any(axis=1))
    ticks = np.arange(len(vectors))
    return ticks + 1 - np.maximum.accumulate(np.where(changed, ticks, -held))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """Without overflow, and without rounding the smallest values to a tie."""
    return np.exp(-np.logaddexp(0, -x))
