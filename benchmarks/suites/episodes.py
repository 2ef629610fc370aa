"""Playing episodes without pictures, and choosing and labelling those that a dataset keeps."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from catalog import Suite
from faults import Fault
from jaxtyping import Float
from plans import Stage
from policies import DEMONSTRATOR, TESTED, Style, follow, moment, perceive, ticks, vary
from world import FPS, World

from fdjax.data.labels import Label

DEMOS, SUCCESSES, FAILURES = 40, 50, 40
TEST_FRAMES = 65
_SCENE_DRAWS, _FAULT_DRAWS = 50, 8

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Rollout:
    """Row t holds what was seen at frame t, and the action sent next."""

    qpos: Float[np.ndarray, "frame position"]
    states: Float[np.ndarray, "frame state"]
    actions: Float[np.ndarray, "frame 4"]
    success: bool
    came_near: bool


def demos(suite: Suite, world: World) -> Iterator[tuple[Rollout, Label]]:
    """While an episode is yielded, here and in `tests`, the world's model holds its scene."""
    for index in range(DEMOS):
        _, rollout = next(_successes(suite, world, _seed(suite, "demos", index), DEMONSTRATOR, None))
        yield rollout, Label(True)


def tests(suite: Suite, world: World) -> Iterator[tuple[Rollout, Label]]:
    faults = [None] * SUCCESSES + [suite.faults[n % len(suite.faults)] for n in range(FAILURES)]
    for index, slot in enumerate(np.random.default_rng(_seed(suite, "order", 0)).permutation(len(faults))):
        twins = _successes(suite, world, _seed(suite, "test", index), TESTED, TEST_FRAMES)
        fault = faults[slot]
        yield _failure(suite, world, twins, fault) if fault else (next(twins)[1], Label(True))


def play(
    suite: Suite,
    world: World,
    seed: Seed,
    style: Style,
    frames: int | None,
    fault_type: type[Fault] = Fault,
    fault_draw: int = 0,
) -> Rollout:
    """With no `frames`, the episode ends with its plan, or half of the time after a short rest."""
    scene, policy, faulty = np.random.default_rng(seed).spawn(3)
    item, goal = world.reset(scene)
    plan = vary(suite.plan(perceive(item, style, policy), perceive(goal, style, policy)), policy)
    fault = fault_type(plan, faulty.spawn(fault_draw + 1)[-1])
    end = moment(plan, Stage.RETREAT, 1) + policy.choice([0, policy.uniform(0.3, 1)])
    friction = world.model.geom_friction.copy()
    start, clock, rows, came_near = world.target(), 0.0, [], False
    for seconds, error in ticks(style, policy):
        qpos, state, success = world.data.qpos.copy(), world.state(), world.succeeded()
        came_near = came_near or world.nearly_succeeded()
        hover = fault.disturb(world, clock)
        if hover is None:
            clock += seconds
        position, grip = follow(fault.plan, start, clock)
        aim = position + error + (0 if hover is None else hover)
        rows.append((qpos, state, world.step(aim - world.target(), grip)))
        if len(rows) == frames or (frames is None and clock >= end):
            break
    world.model.geom_friction[:] = friction
    return Rollout(*(np.array(column) for column in zip(*rows, strict=True)), success, came_near)


def _seed(suite: Suite, purpose: str, index: int) -> Seed:
    return zlib.crc32(f"{suite.name}/{purpose}".encode()), index


def _successes(
    suite: Suite, world: World, seed: Seed, style: Style, frames: int | None
) -> Iterator[tuple[Seed, Rollout]]:
    for draw in range(_SCENE_DRAWS):
        rollout = play(suite, world, (*seed, draw), style, frames)
        if rollout.success:
            yield (*seed, draw), rollout
    raise RuntimeError(f"{suite.name} gave no usable episode in {_SCENE_DRAWS} scenes.")


def _failure(
    suite: Suite, world: World, twins: Iterator[tuple[Seed, Rollout]], fault: type[Fault]
) -> tuple[Rollout, Label]:
    """The fault is drawn again before the scene is, so that failures have the scenes of successes."""
    while True:
        seed, twin = next(twins)
        for draw in range(_FAULT_DRAWS):
            rollout = play(suite, world, seed, TESTED, TEST_FRAMES, fault, draw)
            differs = (rollout.qpos != twin.qpos).any(axis=1) | (rollout.actions != twin.actions).any(axis=1)
            onset = int(differs.argmax())
            if not rollout.came_near and FPS <= onset < TEST_FRAMES - 2 * FPS:
                return rollout, Label(False, onset, fault.category, fault.mode)
