"""The suites."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import plans
from faults import (
    Dither,
    Fault,
    LostContact,
    MissedGrasp,
    ObjectDisplaced,
    Slip,
    Stall,
    StoppedShort,
    WrongPlace,
)
from panda import PandaArrange, PandaLift
from sawyer import Sawyer
from world import Point, World


@dataclass(frozen=True)
class Suite:
    name: str
    role: Literal["development", "held_out"]
    task: str
    world: Callable[[], World]
    plan: Callable[[Point, Point], plans.Plan]
    faults: tuple[type[Fault], ...]


SUITES = (
    Suite(
        "sawyer-bin",
        "development",
        "Move the cube to the other bin.",
        partial(Sawyer, "bin-picking-v3", near=0.1),
        plans.bin_picking,
        (MissedGrasp, Slip, WrongPlace, Stall, Dither),
    ),
    Suite(
        "sawyer-push",
        "development",
        "Slide the puck onto the disc.",
        partial(Sawyer, "push-v3", marks_goal=True),
        plans.push,
        (MissedGrasp, ObjectDisplaced, WrongPlace, StoppedShort, Stall),
    ),
    Suite(
        "sawyer-drawer",
        "development",
        "Open the drawer.",
        partial(Sawyer, "drawer-open-v3"),
        plans.drawer,
        (MissedGrasp, LostContact, StoppedShort, Stall, Dither),
    ),
    Suite(
        "sawyer-peg",
        "development",
        "Insert the peg into the hole.",
        partial(Sawyer, "peg-insert-side-v3"),
        plans.peg_insertion,
        (MissedGrasp, Slip, ObjectDisplaced, WrongPlace, Dither),
    ),
    Suite(
        "panda-lift",
        "development",
        "Lift the cube.",
        PandaLift,
        plans.lift,
        (MissedGrasp, Slip, ObjectDisplaced, StoppedShort, Dither),
    ),
    Suite(
        "sawyer-assembly",
        "held_out",
        "Put the ring over the peg.",
        partial(Sawyer, "assembly-v3"),
        plans.assembly,
        (MissedGrasp, Slip, ObjectDisplaced, WrongPlace, Stall),
    ),
    Suite(
        "panda-arrange",
        "held_out",
        "Put the last cube on the pad of its colour.",
        PandaArrange,
        plans.arrange,
        (MissedGrasp, Slip, ObjectDisplaced, WrongPlace, Stall),
    ),
)
