"""What each split of each suite holds, and who drives the arm in it."""

import math
from typing import get_args

import numpy as np

from fdjax.sim.choices import Split, Suite, Task
from fdjax.sim.chunking import ChunkingPolicy
from fdjax.sim.controller import Controller
from fdjax.sim.expert import Expert
from fdjax.sim.faults import faults_of
from fdjax.sim.faults.fault import Fault
from fdjax.sim.scene import Scene


def demonstrator(scene: Scene, seconds: float, rng: np.random.Generator) -> Controller:
    return Expert(scene.arm, scene.fps, seconds * rng.uniform(0.9, 1.0), rng)


def deployed_policy(scene: Scene, seconds: float, rng: np.random.Generator) -> Controller:
    return ChunkingPolicy(
        Expert(scene.arm, scene.fps, seconds * rng.uniform(0.76, 0.88), rng), scene.fps, rng
    )


def default_counts(suite: Suite, split: Split) -> tuple[int, int]:
    """Successes and failures."""
    if split == "demos":
        return (80 if suite == "staged" else 40), 0
    modes = len(faults_of(suite))
    return (50, modes * round(50 / modes)) if split == "dev" else (80, modes * math.ceil(80 / modes))


def plan(
    suite: Suite, split: Split, task: Task, successes: int, failures: int, seed: int
) -> list[tuple[type[Fault] | None, np.random.SeedSequence]]:
    """Each episode's failure mode, if any, and its seed, which no other suite, split or task shares."""
    key = (get_args(Suite).index(suite), get_args(Split).index(split), get_args(Task).index(task))
    root = np.random.SeedSequence(seed, spawn_key=key)
    rng, faults = np.random.default_rng(root), faults_of(suite)
    modes: list[type[Fault] | None] = [
        faults[index] for index in np.resize(rng.permutation(len(faults)), failures)
    ]
    modes += [None] * successes
    return list(
        zip((modes[index] for index in rng.permutation(len(modes))), root.spawn(len(modes)), strict=True)
    )
