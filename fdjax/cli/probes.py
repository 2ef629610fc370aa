"""`fdjax separability` and `fdjax fuse`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import tyro

import fdjax
from fdjax.cli.arguments import DatasetArgument, EpisodeIds, LabelsFile, Overrides, PluginNames, RunArgument
from fdjax.cli.output import print_json, print_table

if TYPE_CHECKING:
    from fdjax.probes.separation import Separability as Result


@dataclass
class Separability:
    """Say whether a policy's hidden states tell its failures from its successes, before training a probe."""

    dataset: DatasetArgument
    features: Annotated[str, tyro.conf.arg(metavar="NAME")]
    """A column, or a folder under features/, with a vector for each frame."""
    labels: LabelsFile = None
    episodes: EpisodeIds = None
    json: bool = False
    """Print JSON."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.separability(
            self.dataset,
            self.features,
            labels=self.labels,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        (print_json if self.json else _print_separability)(result)


@dataclass
class Fuse:
    """Put probes, or the progress estimator, under one threshold with a run's world model."""

    run: RunArgument
    members: Annotated[list[str], tyro.conf.Positional, tyro.conf.arg(metavar="MEMBER...")]
    """A probe's run, or `progress` for the estimator of RUN."""
    out: Annotated[str, tyro.conf.arg(metavar="FUSED")]
    """A new folder for the fused run."""
    dataset: Annotated[str | None, tyro.conf.arg(metavar="DATASET")] = None
    """Rollouts to scale all on, which then cannot calibrate. Default: each one's own held-out episodes."""
    labels: LabelsFile = None
    all_successful: bool = False
    """State that every episode succeeded."""
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        fdjax.fuse(
            self.run,
            self.members,
            self.out,
            dataset=self.dataset,
            labels=self.labels,
            all_successful=self.all_successful,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        print(f"{self.out} fuses {self.run} with {' and '.join(self.members)}. Next: `fdjax calibrate`.")


def _print_separability(result: "Result") -> None:
    def row(title: str, name: str) -> tuple[str, str, str]:
        value, interval = getattr(result, name), result.intervals[name]
        if value is None or interval is None:
            return title, "-", "-"
        return title, f"{value:.3f}", f"{interval[0]:.3f} to {interval[1]:.3f}"

    print(
        f"{result.successes} successes and {result.failures} failures of {result.tasks} tasks. The prefixes "
        f"hold {result.prefix_share:.0%} of a usual success.\n"
    )
    print_table(
        ("Reader", "AUROC within tasks", "95% interval"),
        (
            row("Features, new episodes", "auroc"),
            row("Features, new tasks", "held_out_task_auroc"),
            row("Shuffled labels", "shuffled_auroc"),
            row("Timer, on the same prefixes", "equal_length_timer_auroc"),
            row("Timer, on whole episodes", "timer_auroc"),
        ),
    )
    print(f"\nVerdict: {result.verdict}. {result.reason}")
