"""`fdjax export` and `fdjax runtime`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import fdjax
from fdjax.cli.arguments import Overrides, PluginNames, RunArgument, refuse


@dataclass
class Export:
    """Write a bundle that watches a live robot with PyTorch alone. Needs the extra `export`."""

    run: RunArgument
    out: Annotated[Path, tyro.conf.arg(metavar="BUNDLE")]
    """A new folder, or a bundle to replace. What the robot wrote into that one is kept."""
    dataset: Annotated[Path | None, tyro.conf.arg(metavar="DATASET")] = None
    """Where the calibration episodes are now, if they have moved and the threshold was made in bfloat16."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.export_bundle(
            self.run, self.out, dataset=self.dataset, overrides=overrides, plugins=self.plugins
        )
        if result.calibrated_on_robot:
            state = "It guards with the threshold made on the robot."
        elif made := result.calibration:
            state = f"It guards with a threshold from {made.episodes} successes, at alpha {made.alpha:g}."
        elif result.provisional is not None:
            state = (
                "It guards with a provisional threshold from the demonstrations, which bounds no false "
                "alarms. Mark its rollouts on the robot, and a bound takes over."
            )
        else:
            state = (
                "It has no threshold, so it only logs until `fdjax-robot calibrate` makes one on the robot."
            )
        parity = "" if result.parity is None else f"PyTorch matches JAX to {result.parity:.1e}. "
        print(f"The bundle is in {self.out}. {parity}{state}")
        if result.coverage and not result.calibrated_on_robot:
            print(result.coverage)
        print(f"On the robot: pip install {self.out.resolve() / 'runtime'} {self.out.resolve() / 'plugin'}")


@dataclass
class Runtime:
    """Write the robot's runtime alone, to record a policy's hidden states before there is a bundle."""

    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """A new folder."""

    def __call__(self, overrides: Overrides) -> None:
        from fdjax.export.distributions import export_runtime

        refuse(overrides)
        print(f"In the policy's environment: pip install {export_runtime(self.out)}")
