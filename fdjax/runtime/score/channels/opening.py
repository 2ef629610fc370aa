"""The channel for an episode that begins in another place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from ..trace import Trace
from ..trajectory import Trajectory
from .novelty import MemoryBank, UnfamiliarView
from .protocol import Channel, Demonstrations

if TYPE_CHECKING:
    from jaxtyping import Float

_REMEMBERED_TICKS = 30
_LASTING_STEPS = 20
# In deviations of the latents. A success that began a little oddly would lift the threshold for all.
_MARGIN = 0.5


class Opening(Channel):
    """Episodes begin much alike, so another scene stands out there far more than in the thick of the task.

    The first step is judged, and its value stands for a while, since a pooled level must last to count.
    """

    name, history, least_unit, scaled_on = "opening", UnfamiliarView.history, 0.1, "training"

    def __init__(self, tensors: Mapping[str, np.ndarray]) -> None:
        self.bank = MemoryBank(**{name: tensors[name] for name in MemoryBank.__dataclass_fields__})
        self.usual = tensors["usual"]

    @classmethod
    def fit(cls, demonstrations: Demonstrations) -> dict[str, np.ndarray]:
        def opening(trajectory: Trajectory) -> Trajectory:
            return trajectory.between(0, _REMEMBERED_TICKS)

        recorded = list(map(opening, demonstrations.trajectories))
        relit = [list(map(opening, copies)) for copies in demonstrations.relit]
        bank = MemoryBank.fit(Demonstrations(recorded, relit, demonstrations.robot))
        firsts = [bank.novelty(each, np.array([1]), index).values[0] for index, each in enumerate(recorded)]
        return asdict(bank) | {"usual": np.median(firsts, axis=0)}

    def read(self, trace: Trace) -> Float[np.ndarray, "step camera"]:
        memory = trace.memory
        if not memory:
            first = np.array([len(trace.trajectory.states) - trace.steps])
            distance = self.bank.novelty(trace.trajectory, first, trace.demonstration).values
            # After a hold, the first step is not the episode's.
            memory.update(
                excess=np.maximum(distance - self.usual[None] - _MARGIN, 0) * (trace.start == 0), steps=0
            )
        lasting = memory["steps"] + np.arange(trace.steps) < _LASTING_STEPS
        memory["steps"] += trace.steps
        return lasting[:, None] * memory["excess"]

    def explain(self, trace: Trace) -> str:
        return "The episode opened on a scene unlike that of any demonstration."
