"""`fdjax sim`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from fdjax.cli.arguments import Overrides, refuse
from fdjax.sim import Camera, Split, Suite, Task


@dataclass
class Sim:
    """Record a labelled LeRobot dataset from the simulated SO-101. Needs the extra `sim`."""

    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """A new folder for the dataset."""
    suite: Suite = "staged"
    """staged has blatant faults; deployment has subtle ones, a messy scene and a jerky policy."""
    split: Split = "demos"
    """demos to train on, dev to choose settings on, test to report."""
    task: Task = "place"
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
        )
        print(f"The dataset is in {path}.")
