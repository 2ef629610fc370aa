"""An episode's scores over time."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.pooling import pooled

UNSCORED = "unscored"


@dataclass(frozen=True, eq=False)
class Curve:
    """One episode's scores. A pooled score has a step for each tick but the first."""

    episode_index: int
    task: str
    fps: float
    frames: Int[np.ndarray, "step"]
    """The dataset's own number of the newest frame that each score saw."""
    scores: Float[np.ndarray, "step"]
    """Higher is stranger."""
    top_channels: tuple[str, ...]
    """At each step, the highest channel."""
    progress: Float[np.ndarray, "step"] | None = None
    """From 0 to 1. None unless the run has a progress estimator."""
    done: Bool[np.ndarray, "step"] | None = None
    """Whether the task looks finished. None if the run has neither a pose model nor that estimator."""
    channels: Mapping[str, Float[np.ndarray, "step"]] = field(default_factory=dict)
    """Every channel by name, as the demonstrations scale it."""
    thresholds: Float[np.ndarray, "step"] | None = None
    """None, like `alarms`, until the run is calibrated."""
    alarms: Bool[np.ndarray, "step"] | None = None
    """The score is above the threshold, or is not finite."""
    reason: str = ""
    """Of the first alarm."""
    fault: str = ""
    """Why the episode could not be scored. It then has one step, with a NaN score."""
    pooled: bool = False
    """Whether the score pools the channels. Otherwise it is the largest of them."""

    def under(self, threshold: Threshold) -> "Curve":
        """With the scores that are to be compared with `threshold`: pooled ones are in its units."""
        if not self.pooled:
            return self
        combined = pooled(self.channels, threshold.units)
        return replace(self, scores=combined.scores, top_channels=combined.top)

    def crosses(self, threshold: Threshold) -> Bool[np.ndarray, "step"]:
        return threshold.alarms(pooled(self.channels, threshold.units).scores if self.pooled else self.scores)

    @property
    def peak(self) -> float:
        """Infinite if any score is not finite."""
        return float(self.scores.max()) if np.isfinite(self.scores).all() else np.inf


@dataclass(frozen=True)
class Unscored:
    """An episode that has no score. It is never reported as free of alarms."""

    episode_index: int
    reason: str
