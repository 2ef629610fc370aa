"""RoboFAPE's rules for reading a progress curve: whether the episode failed, and how it ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from fdjax.progress.alignment import Values

_FRAMES, _WINDOW = 30, 12
_FALLING, _UNFINISHED = -0.2, 0.5


@dataclass(frozen=True)
class Summary:
    """Of at most 30 evenly spaced frames."""

    correlation: float
    """Pearson's, of progress with time."""
    worst_correlation: float
    """The lowest in any 12 of those frames in a row."""
    net_progress: float
    final_progress: float

    @classmethod
    def of(cls, progress: Values) -> "Summary":
        sample = progress[np.linspace(0, len(progress) - 1, min(len(progress), _FRAMES)).round().astype(int)]
        windows = np.lib.stride_tricks.sliding_window_view(sample, min(len(sample), _WINDOW))
        return cls(
            _trend(sample), min(map(_trend, windows)), float(sample[-1] - sample[0]), float(sample[-1])
        )

    @property
    def failure(self) -> str:
        """Why the published rule calls the episode a failure; empty if it does not."""
        if self.worst_correlation < _FALLING:
            return "went backward"
        return "" if self.final_progress >= _UNFINISHED else "did not finish"


def quality(summaries: Sequence[Summary]) -> Float[np.ndarray, "episode"]:
    """From 0 to 3: correlation, net and final progress, each scaled to run from 0 to 1 over the episodes."""
    parts = np.array([(item.correlation, item.net_progress, item.final_progress) for item in summaries])
    spans = np.ptp(parts, axis=0)
    return ((parts - parts.min(axis=0)) / np.where(spans > 0, spans, 1)).sum(axis=1)


def _trend(values: Values) -> float:
    """A flat curve has none."""
    return float(np.corrcoef(np.arange(len(values)), values)[0, 1]) if np.ptp(values) else 0.0
