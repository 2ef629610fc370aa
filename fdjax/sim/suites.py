"""What each split of each suite holds, and who drives the arm in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from fdjax.sim.choices import Camera, Split, Suite, Task
from fdjax.sim.chunking import ChunkingPolicy
from fdjax.sim.controller import Controller
from fdjax.sim.expert import Expert
from fdjax.sim.faults import faults_of
from fdjax.sim.faults.fault import Fault
from fdjax.sim.scene import Scene


@dataclass(frozen=True)
class Order:
    """The episodes of one task that a dataset is to hold."""

    suite: Suite
    split: Split
    task: Task
    successes: int
    failures: int
    cameras: Sequence[Camera]
    fps: int
    size: int
    seed: int

    def seeds(self, *branch: int) -> np.random.SeedSequence:
        """Which no other suite, split or task shares."""
        places = ((Suite, self.suite), (Split, self.split), (Task, self.task))
        key = (get_args(choices).index(choice) for choices, choice in places)
        return np.random.SeedSequence(self.seed, spawn_key=(*key, *branch))


def demonstrator(scene: Scene, seconds: float, rng: np.random.Generator) -> Controller:
    return Expert(scene.arm, scene.fps, seconds * rng.uniform(0.9, 1.0), rng)


def teacher(scene: Scene, seconds: float, rng: np.random.Generator) -> Controller:
    """Brisk, so that a policy that imitates it has time to spare."""
    return Expert(scene.arm, scene.fps, seconds * rng.uniform(0.82, 0.88), rng)


def deployed_policy(scene: Scene, seconds: float, rng: np.random.Generator) -> Controller:
    return ChunkingPolicy(
        Expert(scene.arm, scene.fps, seconds * rng.uniform(0.76, 0.88), rng), scene.fps, rng
    )


def default_counts(suite: Suite, split: Split) -> tuple[int, int]:
    """Successes and failures."""
    if split == "demos":
        return (40 if suite == "deployment" else 80), 0
    if suite == "natural":
        return (80, 80) if split == "test" else (50, 50)
    modes = len(faults_of(suite))
    return (80, modes * math.ceil(80 / modes)) if split == "test" else (50, modes * round(50 / modes))


def plan(order: Order) -> list[tuple[type[Fault] | None, np.random.SeedSequence]]:
    """Each episode's failure mode, if any, and its seed."""
    root = order.seeds()
    rng, faults = np.random.default_rng(root), faults_of(order.suite)
    modes: list[type[Fault] | None] = [
        faults[index] for index in np.resize(rng.permutation(len(faults)), order.failures)
    ]
    modes += [None] * order.successes
    return list(
        zip((modes[index] for index in rng.permutation(len(modes))), root.spawn(len(modes)), strict=True)
    )
