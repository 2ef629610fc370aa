"""The record of one episode's physics."""

from dataclasses import dataclass

from fdjax.sim.state import Joints, State


@dataclass(frozen=True)
class Rollout:
    """`actions[k]` was requested after `states[k]` was observed."""

    states: list[State]
    actions: list[Joints]
    success: bool

    def held_times(self) -> list[float]:
        return [state.time for state in self.states if state.held]
