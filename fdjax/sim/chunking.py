"""A controller that moves as an action-chunking policy does."""

import numpy as np

from fdjax.sim.controller import Observation
from fdjax.sim.expert import Expert
from fdjax.sim.state import Joints

_OFFSET_SPREAD = np.array([1.0, 1.0, 1.0, 1.5, 2.5, 1.5])
_TREMOR_SPREAD = 0.15


class ChunkingPolicy:
    """The expert in chunks of 0.6-1.1 s.

    Each chunk has its own speed and starts off the path that the last one followed, so the arm jerks.
    Before half of them the arm stands still for 0.1-0.3 s, as if waiting for inference.
    """

    def __init__(self, expert: Expert, fps: int, rng: np.random.Generator) -> None:
        self._expert, self._fps, self._rng = expert, fps, rng
        self._chunk = max(round(rng.uniform(0.6, 1.1) * fps), 1)
        self._step = 0
        self._waiting = 0
        self._offset = np.zeros_like(_OFFSET_SPREAD)
        self._last = np.zeros_like(_OFFSET_SPREAD)

    def act(self, observation: Observation) -> Joints:
        if self._waiting:
            self._waiting -= 1
            return self._last
        offset = self._offset * (1 - 0.7 * self._step / self._chunk)
        self._last = self._expert.act(observation) + offset + self._rng.normal(0, _TREMOR_SPREAD, len(offset))
        self._step += 1
        if self._step == self._chunk:
            self._step = 0
            self._expert.pace = self._rng.uniform(0.8, 1.25)
            self._offset = self._rng.normal(0, _OFFSET_SPREAD)
            self._waiting = round(self._rng.uniform(0.1, 0.3) * self._fps) * int(self._rng.random() < 0.5)
        return self._last
