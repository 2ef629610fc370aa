"""Stages from gripper events: a new one begins whenever a gripper is told to open or to close."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fdjax.errors import UserError
from fdjax.progress.space import Examples, Walk
from fdjax.runtime.score.robot import RobotSpec, grippers
from fdjax.runtime.score.trajectory import Motion

_DEAD_BAND = 0.1
_APERTURE_MARGIN = 0.15


class Grip(NamedTuple):
    commands: Float[np.ndarray, "tick gripper"]
    apertures: Float[np.ndarray, "tick measured"]
    """Empty where the state has no gripper."""


class Grippers(NamedTuple):
    actions: list[int]
    states: list[int]

    @classmethod
    def of(cls, robot: RobotSpec, given: Sequence[int]) -> "Grippers":
        """Those `given` by their place in the action; else those named like one; else the switches."""
        if any(not 0 <= action < len(robot.anchors) for action in given):
            raise UserError(
                f"--gripper counts the actions from 0 to {len(robot.anchors) - 1}. Give one of them."
            )
        actions = list(given) or grippers(robot.action_names) or np.flatnonzero(robot.switches).tolist()
        if not actions:
            raise UserError(
                f"None of the actions ({', '.join(robot.action_names) or 'unnamed'}) looks like a gripper. "
                "Run `fdjax progress stages` with --gripper and its place among them, or with a --proposal."
            )
        anchors = [anchor for action in actions if (anchor := robot.anchors[action]) is not None]
        return cls(actions, anchors or grippers(robot.state_names))

    def grip(self, motion: Motion) -> Grip:
        commands = motion.commands[:, -1, self.actions]
        return Grip(np.vstack([commands[:1], commands]), motion.states[:, self.states])


def gripper_stages(grips: Mapping[Walk, Grip]) -> dict[Walk, Int[np.ndarray, "_tick"]]:
    """For walks of one task. The stages are those of the order of events that most successes have.

    In any other episode, a stage counts only while the grippers are set as in that stage, stand as wide, and
    the scene resembles it. So jaws that close on nothing, or open in the wrong place, set the episode back.
    """
    successes = [walk for walk in grips if walk.success]
    low, high = (
        np.median([extreme(grips[walk].commands, axis=0) for walk in successes], axis=0)
        for extreme in (np.min, np.max)
    )
    settings = {
        walk: _settings((grip.commands - low) / np.where(high > low, high - low, np.inf))
        for walk, grip in grips.items()
    }
    changes = {walk: np.diff(settings[walk], prepend=-1) != 0 for walk in successes}
    orders = {walk: tuple(settings[walk][changes[walk]]) for walk in successes}
    usual = Counter(orders.values()).most_common(1)[0][0]
    if len(usual) == 1:
        raise UserError(
            f"In most successes of task {successes[0].task!r}, no gripper opens or closes. Annotate its "
            "subtasks, or run `fdjax progress stages` with a --proposal."
        )
    known = {walk: changes[walk].cumsum() - 1 for walk in successes if orders[walk] == usual}
    apertures, stages = np.vstack([grips[walk].apertures for walk in known]), np.hstack(list(known.values()))
    margin = _APERTURE_MARGIN * np.ptp(apertures, axis=0)
    least, most = (
        np.array([extreme(apertures[stages == stage], axis=0) for stage in range(len(usual))])
        for extreme in (np.min, np.max)
    )
    examples = Examples(known)

    def recognised(walk: Walk) -> Int[np.ndarray, "tick"]:
        own = grips[walk].apertures[:, None]
        as_wide = ((least - margin <= own) & (own <= most + margin)).all(axis=2)
        return examples.recognised(walk, as_wide & (settings[walk][:, None] == usual))

    return {walk: known[walk] if walk in known else recognised(walk) for walk in grips}


def _settings(commands: Float[np.ndarray, "tick gripper"]) -> Int[np.ndarray, "tick"]:
    """One bit a gripper, from commands between 0 and 1. Near the middle, a gripper keeps its last setting."""
    ticks = np.arange(len(commands))[:, None]
    decided = np.maximum.accumulate(np.where(np.abs(commands - 0.5) > _DEAD_BAND, ticks, 0), axis=0)
    return (np.take_along_axis(commands, decided, axis=0) > 0.5) @ 2 ** np.arange(commands.shape[1])
