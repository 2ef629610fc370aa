"""The staged failure modes."""

from fdjax.sim.choices import Suite
from fdjax.sim.faults import actuation, grasp, sensing, spatial, surroundings
from fdjax.sim.faults.fault import Fault

_ALL: tuple[type[Fault], ...] = (
    *grasp.FAULTS,
    *spatial.FAULTS,
    *surroundings.FAULTS,
    *sensing.FAULTS,
    *actuation.FAULTS,
)


def faults_of(suite: Suite) -> tuple[type[Fault], ...]:
    return tuple(fault for fault in _ALL if suite == "staged" or fault.can_be_subtle)
