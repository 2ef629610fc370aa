"""The three tasks: what the cube starts on, and where it must end."""

from dataclasses import dataclass
from typing import assert_never

from fdjax.sim.choices import Task


@dataclass(frozen=True)
class Box:
    centre: tuple[float, float, float]
    half: tuple[float, float, float]


@dataclass(frozen=True)
class Props:
    instruction: str
    paraphrases: tuple[str, ...]
    goal: tuple[Box, ...]
    """The first box is the surface that the cube must rest on."""
    stand: Box | None = None

    @property
    def goal_height(self) -> float:
        return self.goal[0].centre[2] + self.goal[0].half[2]

    @property
    def goal_half(self) -> float:
        return self.goal[0].half[0]

    @property
    def stand_height(self) -> float:
        return 2 * self.stand.half[2] if self.stand else 0.0


def _slab(half_width: float, height: float) -> Box:
    return Box((0, 0, height / 2), (half_width, half_width, height / 2))


def props(task: Task) -> Props:
    match task:
        case "place":
            rim = [Box((x, 0, 0.007), (0.002, 0.042, 0.007)) for x in (-0.04, 0.04)]
            rim += [Box((0, y, 0.007), (0.042, 0.002, 0.007)) for y in (-0.04, 0.04)]
            paraphrases = (
                "Place the red block into the blue container.",
                "Pick up the red cube and set it down in the tray.",
                "The tray is where the red cube should go.",
                "Move that crimson box to the dish, please.",
            )
            return Props("Put the red cube in the tray.", paraphrases, (_slab(0.038, 0.004), *rim))
        case "stack":
            paraphrases = (
                "Put the red block on top of the blue one.",
                "Pick up the red cube and stack it onto the block.",
                "The blue block is what the red cube should rest on.",
                "Pile that crimson box upon the navy brick, please.",
            )
            return Props("Stack the red cube on the blue block.", paraphrases, (_slab(0.021, 0.026),))
        case "unstack":
            instruction = "Take the red cube off the stand and put it on the blue mat."
            paraphrases = (
                "Lift the red block from its pedestal and lay it on the blue pad.",
                "Pick up the red cube from the stand and set it down on the mat.",
                "The red cube should come off the stand and go on the blue mat.",
                "Move that crimson box from the plinth to the rug, please.",
            )
            return Props(instruction, paraphrases, (_slab(0.03, 0.003),), stand=_slab(0.024, 0.025))
        case _:
            assert_never(task)
