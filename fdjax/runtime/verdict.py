"""What the monitor says, and the ways in which it can fail."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from jaxtyping import Float

FaultKind = Literal[
    "no episode",
    "clock",
    "frame gap",
    "slow loop",
    "no commands",
    "long pause",
    "missing camera",
    "bad frame",
    "wrong view",
    "features",
    "joints",
    "units",
    "not finite",
    "late",
    "worker",
    "hardware",
    "collision",
]


class Fault(Exception):
    """The monitor cannot vouch for the robot. The control loop gets it as a verdict, never raised."""

    def __init__(self, kind: FaultKind, reason: str) -> None:
        super().__init__(reason)
        self.verdict = Verdict(alarm=True, fault=kind, reason=f"{kind}: {reason}")


@dataclass(frozen=True)
class Verdict:
    score: float | None = None
    """The newest; None until one exists, and during a fault."""
    alarm: bool = False
    """The score is above the threshold, or there is a fault."""
    reason: str = ""
    """Empty without an alarm."""
    fault: FaultKind | None = None
    threshold: float | None = None
    channel: str = ""
    """The highest one."""
    time: float | None = None
    """Of the newest frame that the score saw."""
    fresh: bool = False
    """Whether this is the first verdict to carry that score."""
    progress: float | None = None
    """From 0 to 1, if the bundle has a progress estimator."""
    done: bool = False
    """Whether the task looks finished."""
    channels: Mapping[str, float] = field(default_factory=dict, compare=False)
    """Every channel by name, as the demonstrations scale it."""
    provisional: bool = False
    """Whether the threshold is one that bounds no false alarms."""
    heat: Float[np.ndarray, "camera rows columns"] | None = field(default=None, compare=False, repr=False)
    """From 0 to 1: each patch's part in the highest channel that has patches."""


def alarm_reason(
    channel: str, score: float, threshold: float, explanation: str, provisional: bool = False
) -> str:
    limit = f"the {'provisional ' * provisional}threshold {threshold:.3g}"
    return f"{channel} took the score to {score:.3g}, above {limit}. {explanation}"
