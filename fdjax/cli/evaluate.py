"""`fdjax evaluate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

import fdjax
from fdjax.cli.arguments import DatasetArgument, EpisodeIds, LabelsFile, Overrides, PluginNames, RunArgument
from fdjax.cli.output import fail_if_unscored, print_table

if TYPE_CHECKING:
    from fdjax.commands.evaluate import Evaluation

_RANKED = 10


@dataclass
class Evaluate:
    """Write metrics and an HTML report with every episode's video. Without labels, rank the episodes."""

    run: RunArgument
    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The folder for metrics.json and report.html."""
    labels: LabelsFile = None
    episodes: EpisodeIds = None
    alpha: Annotated[float | None, tyro.conf.arg(metavar="FLOAT")] = None
    """The false-alarm bound of the calibration draws. Default: the stored calibration's, or 0.05."""
    band: bool = False
    """Draw thresholds that vary over the episode."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.evaluate(
            self.run,
            self.dataset,
            self.out,
            labels=self.labels,
            episodes=self.episodes,
            alpha=self.alpha,
            band=self.band,
            overrides=overrides,
            plugins=self.plugins,
        )
        print_evaluation(result)
        fail_if_unscored(result.unscored)


def print_evaluation(result: "Evaluation") -> None:
    from fdjax.evaluation import wording

    metrics = result.metrics
    print(f"{wording.census(metrics)}.\n{wording.conclusion(metrics)} {wording.expectation(metrics)}\n")
    columns, rows = wording.figure_table(metrics)
    if rows:
        print_table(("With 95% intervals", *columns), ((title, *cells) for title, cells in rows))
    else:
        print_table(
            ("Episode", "Outcome", "Peak", "Channel"),
            (
                (
                    row["episode_index"],
                    wording.OUTCOMES[row["outcome"]],
                    "n/a" if row["peak"] is None else f"{row['peak']:.4g}",
                    row["channel"] or "",
                )
                for row in metrics["episodes"][:_RANKED]
            ),
        )
    if metrics["cells"]:
        print()
        titles, cells = wording.cell_table(metrics)
        print_table(titles, ([item.value for item in row] for row in cells))
        print(wording.cell_note(metrics))
    print("", wording.threshold_note(metrics), *wording.notes(metrics), *wording.area_note(metrics), sep="\n")
    print(f"\nMetrics: {result.metrics_path}\nReport:  {result.report_path}")
