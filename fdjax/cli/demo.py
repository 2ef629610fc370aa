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
    """Train, calibrate and evaluate on a simulated SO-101."""

    out: Annotated[Path, tyro.conf.arg(metavar="DIR")] = Path("fdjax-demo")
    """The folder for the run and the report."""
    retry: bool = False
    """Also guard the simulated arm, take its cube away, and film the retry. Needs the export extra."""

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.demo(self.out, overrides=overrides)
        print("These episodes are simulated.")
        print_evaluation(result)
        fail_if_unscored(result.unscored)
        if self.retry:
            from fdjax.commands.retry_demo import retry_demo

            animation, retries, success = retry_demo(self.out / "run", self.out)
            ending = "finished its task" if success else "did not finish its task"
            print(
                f"\nThe simulated arm lost its cube, and {ending}. Retries: {retries}.\nWatch it: {animation}"
            )
