"""How near progress curves come to their labels, and verdicts to the outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from fdjax.progress.alignment import Values


@dataclass(frozen=True)
class Accuracy:
    """Means over episodes."""

    mse: float
    spearman: float
    """A flat curve counts as 0."""

    @classmethod
    def of(cls, pairs: Sequence[tuple[Values, Values]]) -> "Accuracy | None":
        """From each episode's curve and labels; None without episodes."""
        if not pairs:
            return None
        errors = [np.square(curve - labels).mean() for curve, labels in pairs]
        ranks = [spearmanr(*pair).statistic if np.ptp(pair, axis=1).all() else 0.0 for pair in pairs]
        return cls(float(np.mean(errors)), float(np.mean(ranks)))


@dataclass(frozen=True)
class Detection:
    """Failure is the positive class."""

    failures: int
    detected: int
    successes: int
    false_alarms: int
    f1: float | None

    @classmethod
    def of(cls, failed: Sequence[bool], flagged: Sequence[bool]) -> "Detection":
        failures, alarms = sum(failed), sum(flagged)
        detected = sum(map(all, zip(failed, flagged, strict=True)))
        f1 = 2 * detected / (failures + alarms) if failures else None
        return cls(failures, detected, len(failed) - failures, alarms - detected, f1)
