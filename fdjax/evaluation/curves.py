"""An episode's scores over time."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, eq=False)
class Curve:
    episode_index: int
    task: str
    fps: float
    frames: Int[np.ndarray, "step"]
    """The dataset's own number of the newest frame that each score saw."""
    scores: Float[np.ndarray, "step"]
    channels: tuple[str, ...]
    """At each step, the channel that gave the score."""
    progress: Float[np.ndarray, "step"] | None = None
    """From 0 to 1. None, like `done`, unless the run has a progress estimator."""
    done: Bool[np.ndarray, "step"] | None = None

    @property
    def peak(self) -> float:
        """Infinite if any score is not finite."""
        return float(self.scores.max()) if np.isfinite(self.scores).all() else np.inf


@dataclass(frozen=True)
class Unscored:
    """An episode that has no score. It is never reported as free of alarms."""

    episode_index: int
    reason: str
