"""`fdjax demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import fdjax
from fdjax.cli.arguments import Overrides
from fdjax.cli.evaluate import print_evaluation
from fdjax.cli.output import fail_if_unscored


@dataclass
class Demo:
    """Train, calibrate and evaluate on a simulated SO-101, in about 10 minutes of CPU time."""

    out: Annotated[Path, tyro.conf.arg(metavar="DIR")] = Path("fdjax-demo")
    """The folder for the run and the report."""

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.demo(self.out, overrides=overrides)
        print("These episodes are simulated.")
        print_evaluation(result)
        fail_if_unscored(result.unscored)
