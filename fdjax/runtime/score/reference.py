"""What the training demonstrations were like, and the channels that compare a rollout with them directly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from .channels.dynamics import Dynamics, jumps
from .channels.novelty import MemoryBank
from .scales import Channel, Scale
from .trace import last, worst
from .trajectory import Trajectory

if TYPE_CHECKING:
    from jaxtyping import Float

_JUMP_SHARE = 3 / 16
_OPENING_TICKS = 10


@dataclass(frozen=True)
class Reference:
    dynamics: Dynamics
    memory: MemoryBank
    scales: Float[np.ndarray, "channel 2"]

    @classmethod
    def fit(
        cls,
        demonstrations: Sequence[Sequence[Trajectory]],
        lead: int,
        mean: Sequence[float],
        scale: Sequence[float],
    ) -> Reference:
        """Each demonstration comes as recorded, then in any altered copies. `lead` ticks get no score.

        All of them scale these channels, each compared with the others: a few would miss the tails.
        """
        recorded = [copies[0] for copies in demonstrations]
        owners = [index for index, copies in enumerate(demonstrations) for _ in copies]
        memory = MemoryBank.fit(
            [trajectory for copies in demonstrations for trajectory in copies], owners, mean, scale
        )
        bare = cls(Dynamics.fit(recorded, scale), memory, np.zeros((0, 2)))
        curves = [
            [channel.values for channel in bare.channels(trajectory, len(trajectory.states) - lead, index)]
            for index, trajectory in enumerate(recorded)
        ]
        return cls(
            bare.dynamics, memory, np.array([Scale.fit(channel) for channel in zip(*curves, strict=True)])
        )

    def channels(self, trajectory: Trajectory, steps: int, without: int | None = None) -> Iterator[Channel]:
        """For the trajectory's last `steps` ticks."""
        novelty, patches = self.memory.novelty(trajectory, steps, without)
        # Episodes begin much alike, so another scene stands out there far more than in the thick of the task.
        opening = np.arange(len(trajectory.states))[-steps:] < _OPENING_TICKS
        frozen = self.dynamics.frozen(trajectory)
        for camera in range(len(trajectory.latents)):
            yield Channel("unfamiliar view", camera, novelty[:, camera], patches[:, camera])
            yield Channel("unfamiliar scene", camera, novelty[:, camera] * opening, patches[:, camera])
            yield Channel("frozen", camera, last(frozen[:, camera], steps))
            sudden = jumps(trajectory.latents[camera], steps)
            yield Channel("jump", camera, worst(sudden, _JUMP_SHARE), np.maximum(sudden, 0))
        yield Channel("joints", None, last(self.dynamics.tracking(trajectory), steps))
        yield Channel("stall", None, last(self.dynamics.stall(trajectory), steps))
        yield Channel("dither", None, last(self.dynamics.dither(trajectory), steps))

    def tensors(self) -> dict[str, np.ndarray]:
        parts: dict[str, Dynamics | MemoryBank] = {"dynamics": self.dynamics, "memory": self.memory}
        named = {
            f"{name}.{field.name}": getattr(part, field.name)
            for name, part in parts.items()
            for field in fields(part)
        }
        return {
            name: np.asarray(value, order="C") for name, value in (named | {"scales": self.scales}).items()
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, np.ndarray]) -> Reference:
        return cls(
            Dynamics(*(tensors[f"dynamics.{field.name}"] for field in fields(Dynamics))),
            MemoryBank(*(tensors[f"memory.{field.name}"] for field in fields(MemoryBank))),
            tensors["scales"],
        )
