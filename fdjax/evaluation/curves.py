"""An episode's scores over time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int

UNSCORED = "unscored"


@dataclass(frozen=True, eq=False)
class Curve:
    """One episode's scores. There is a step for each tick but the first few, which fill the window."""

    episode_index: int
    task: str
    fps: float
    frames: Int[np.ndarray, "step"]
    """The dataset's own number of the newest frame that each score saw."""
    scores: Float[np.ndarray, "step"]
    """Higher is stranger."""
    top_channels: tuple[str, ...]
    """At each step, the channel that gave the score."""
    progress: Float[np.ndarray, "step"] | None = None
    """From 0 to 1. None, like `done`, unless the run has a progress estimator."""
    done: Bool[np.ndarray, "step"] | None = None
    channels: Mapping[str, Float[np.ndarray, "step"]] = field(default_factory=dict)
    """Every channel by name, scaled. The score is the largest."""
    thresholds: Float[np.ndarray, "step"] | None = None
    """None, like `alarms`, until the run is calibrated."""
    alarms: Bool[np.ndarray, "step"] | None = None
    """The score is above the threshold, or is not finite."""
    reason: str = ""
    """Of the first alarm."""
    fault: str = ""
    """Why the episode could not be scored. It then has one step, with a NaN score."""

    @property
    def peak(self) -> float:
        """Infinite if any score is not finite."""
        return float(self.scores.max()) if np.isfinite(self.scores).all() else np.inf


@dataclass(frozen=True)
class Unscored:
    """An episode that has no score. It is never reported as free of alarms."""

    episode_index: int
    reason: str
