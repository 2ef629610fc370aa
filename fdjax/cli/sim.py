"""`fdjax sim`, `fdjax sim policy` and `fdjax sim contrast`."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

import tyro

from fdjax.cli.arguments import Overrides, refuse
from fdjax.cli.output import print_table
from fdjax.sim import Camera, Environment, Perturbation, Policy, Split, Suite, Task
from fdjax.sim.choices import POLICY_DEMOS, POLICY_STEPS
from fdjax.sim.plugins import plug_in

NewFolder = Annotated[Path, tyro.conf.arg(metavar="DIR")]
PolicyName = Annotated[str, tyro.conf.arg(metavar="POLICY")]


@dataclass
class Sim:
    """Record a labelled LeRobot dataset from the simulated SO-101. Needs the extra `sim`."""

    out: NewFolder
    """A new folder for the dataset."""
    suite: Suite = "staged"
    """staged has blatant faults; deployment has subtle ones, a messy scene and a jerky policy; natural has
    a learned policy's own failures."""
    split: Split = "demos"
    """demos to train on, dev to choose settings on, test to report; train is a further dev, to learn from."""
    task: tuple[Task, ...] = ("place",)
    """Of several, each gets the numbers of episodes below."""
    successes: int | None = None
    """Default: the split's own number."""
    failures: int | None = None
    """Spread evenly over the failure modes. Default: the split's own number."""
    cameras: tuple[Camera, ...] = ("wrist", "fixed")
    fps: int = 10
    size: int = 224
    """The side of the square frames, in pixels."""
    seed: int = 0
    crf: int = 30
    """AV1 quality, from 1 (best) to 63."""
    policy: PolicyName | None = None
    """What drives the natural suite: the folder that `sim policy` wrote, or FILE.py:NAME of your own."""
    perturbation: Perturbation | None = None
    """Shifts every episode of the natural suite: its scene, its instruction, or both."""
    handover: float = 0.0
    """The share of the natural suite's successes, and of its failures, that the expert begins."""

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.sim import generate

        refuse(overrides)
        path = generate(
            self.out,
            suite=self.suite,
            split=self.split,
            task=self.task,
            successes=self.successes,
            failures=self.failures,
            cameras=self.cameras,
            fps=self.fps,
            size=self.size,
            seed=self.seed,
            crf=self.crf,
            policy=None if self.policy is None else _policy(self.policy),
            perturbation=self.perturbation,
            handover=self.handover,
        )
        print(f"The dataset is in {path}.")


@dataclass
class TrainPolicy:
    """Train the flow-matching policy that drives the natural suite. Needs the extra `sim`."""

    out: NewFolder
    """A new folder for the policy."""
    demos: int = POLICY_DEMOS
    """Demonstrations of each task. More make the policy fail less often."""
    steps: int = POLICY_STEPS
    """Optimiser steps."""
    seed: int = 0

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.sim.policy.training import train_policy

        refuse(overrides)
        train_policy(self.out, demos=self.demos, steps=self.steps, seed=self.seed)
        print(f"The policy is in {self.out}.")


@dataclass
class Contrast:
    """Record contrast sets: a frozen policy's rollouts, each played again under every perturbation."""

    out: NewFolder
    """A new folder for the dataset."""
    policy: PolicyName
    """The folder that `sim policy` wrote, or FILE.py:NAME of a class or function that makes yours."""
    environment: Annotated[str | None, tyro.conf.arg(metavar="FILE.py:NAME")] = None
    """A class or function that makes yours. Default: the simulated SO-101, with its three tasks in turn."""
    families: int = 60
    """Unperturbed rollouts."""
    perturbations: tuple[Perturbation, ...] = get_args(Perturbation)
    """Of the scene, of the instruction, and of both."""
    cameras: tuple[str, ...] | None = None
    """Which to record. The flag alone records no video. Default: all."""
    seed: int = 0
    crf: int = 30
    """AV1 quality, from 1 (best) to 63."""

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.sim import contrast_sets

        refuse(overrides)
        with ExitStack() as opened:
            tallies = contrast_sets(
                self.out,
                _policy(self.policy),
                self._environments(opened),
                families=self.families,
                perturbations=self.perturbations,
                cameras=self.cameras,
                seed=self.seed,
                crf=self.crf,
            )
        print_table(
            ("Perturbation", "Rollouts", "Successes"),
            (
                (name or "none", self.families, f"{n} ({n / self.families:.0%})")
                for name, n in tallies.items()
            ),
        )
        print(f"The dataset is in {self.out}.")

    def _environments(self, opened: ExitStack) -> list[Environment]:
        if self.environment is not None:
            made = plug_in(self.environment, Environment)
            return [opened.enter_context(made) if isinstance(made, AbstractContextManager) else made]
        from fdjax.sim.environment import Simulation

        return [opened.enter_context(Simulation(task)) for task in get_args(Task)]


Commands = (
    Sim
    | Annotated[TrainPolicy, tyro.conf.subcommand("sim policy")]
    | Annotated[Contrast, tyro.conf.subcommand("sim contrast")]
)


def as_one_word(arguments: list[str]) -> list[str]:
    """`sim` has options of its own, so to the parser its two-word commands stand beside it, not under it."""
    if arguments[:2] in (["sim", "policy"], ["sim", "contrast"]):
        return [" ".join(arguments[:2]), *arguments[2:]]
    return arguments


def _policy(name: str) -> Policy:
    if not Path(name).is_dir() and (":" in name or name.endswith(".py")):
        return plug_in(name, Policy)
    from fdjax.sim.policy.learned import LearnedPolicy

    return LearnedPolicy(name)
