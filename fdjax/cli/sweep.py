"""`fdjax sweep`."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from fdjax.cli.arguments import EpisodeIds, Overrides, PluginNames
from fdjax.cli.output import print_table
from fdjax.errors import UserError

if TYPE_CHECKING:
    from fdjax.sweep import Results, Status


@dataclass
class Sweep:
    """Train and rank every point of a grid or random search. The same command does only what is left.

    Any setting can be given for all points, as in --train.steps 500, and so can --slurm.gpus and the like.
    """

    file: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")]
    """The sweep's YAML file."""
    out: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """The folder for the runs and the results. Default: sweeps/NAME, after the file."""
    slurm: bool = False
    """Submit a Slurm array, in place of running here."""
    dry_run: bool = False
    """Validate and list the points, and start nothing."""
    status: bool = False
    """Show where each point stands, and the errors of those that failed."""
    cancel: bool = False
    """Stop the jobs that have not ended."""
    collect: bool = False
    """Rank the finished points, and write results.csv and results.png."""
    train: Annotated[list[list[str]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="DATASET...")] = field(
        default_factory=list
    )
    """The demonstrations. This and the following replace what the file says."""
    episodes: EpisodeIds = None
    dev: Annotated[str | None, tyro.conf.arg(metavar="DATASET")] = None
    """The development split, which ranks the points."""
    dev_episodes: EpisodeIds = None
    dev_labels: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """The labels of the development split. Default: its own."""
    config: Annotated[str | None, tyro.conf.arg(metavar="small|base|paper|FILE")] = None
    """The preset or YAML file that every point starts from."""
    rank_by: Annotated[str | None, tyro.conf.arg(metavar="detection|validate|FIGURE")] = None
    """What ranks the points. With --collect, another of the figures that were measured."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        from fdjax import sweep
        from fdjax.sweep.folder import default_folder

        if self.dry_run + self.status + self.cancel + self.collect > 1:
            raise UserError("Give only one of --dry-run, --status, --cancel and --collect.")
        out = self.out or default_folder(self.file)
        if self.status:
            _print_status(sweep.status(out))
        elif self.cancel:
            print(f"Jobs cancelled: {sweep.cancel(out)}. Starting the sweep again resumes them.")
        elif self.collect:
            _print_results(sweep.collect(out, self.rank_by))
        else:
            self._launch(out, overrides)

    def _launch(self, out: str | Path, overrides: Overrides) -> None:
        from fdjax import sweep

        names = ("episodes", "dev", "dev_episodes", "dev_labels", "config", "rank_by")
        keys = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        if self.plugins:
            keys["plugins"] = self.plugins
        if self.train:
            keys["train"] = [dataset for group in self.train for dataset in group]
        found = sweep.launch(
            self.file, out, slurm=self.slurm, dry_run=self.dry_run, overrides=overrides, **keys
        )
        if self.dry_run or self.slurm:
            _print_status(found)
            runs = len({item.run for item in found.points})
            print(
                f"Every point is valid. Runs in all: {runs}. None was started."
                if self.dry_run
                else "Add --status to this command to follow the sweep, and --collect to rank it."
            )
            return
        if found.having("finished"):
            _print_results(sweep.collect(out))
        else:
            _print_status(found)
        if lost := found.having("failed", "stopped", "cancelled"):
            raise UserError(
                f"{len(lost)} of {len(found.points)} points did not finish. The same command retries them."
            )


def _print_status(found: "Status") -> None:
    from fdjax.sweep.points import shown

    cases = any(item.point.case for item in found.points)
    print_table(
        (*(["Case"] if cases else []), *found.plan.axes, "Run", "State"),
        (
            (
                *([item.point.case] if cases else []),
                *(shown(item.point.values[name]) for name in found.plan.axes),
                item.run.name,
                item.state
                + (f" as {item.slurm_id}" if item.slurm_id and item.state in ("queued", "running") else "")
                + (f" ({item.detail})" if item.state == "queued" and item.detail else ""),
            )
            for item in found.points
        ),
    )
    _print_summary(found)


def _print_results(results: "Results") -> None:
    from fdjax.sweep.points import shown

    best, rows = results.ranking[0], []
    for rank, group in enumerate(results.ranking, start=1):
        seeds = f"{group.finished} of {len(group.points)}"
        figures = (_figure(group.mean(name), group.deviation(name)) for name in results.figures)
        rows.append((rank, *filter(None, [group.case]), *map(shown, group.values.values()), *figures, seeds))
    titles = (name.replace("_", " ") for name in results.figures)
    print_table(("Rank", *(["Case"] if best.case else []), *best.values, *titles, "Seeds"), rows)
    _print_summary(results.status)
    print(f"Ranked by {results.figures[0]} on the development split. Report the winner on other episodes.")
    print(f"Best:  {', '.join(str(item.run) for item in best.points if item.state == 'finished')}")
    print(f"Table: {results.csv_path}\nPlot:  {results.plot_path}")


def _figure(mean: float | None, deviation: float | None) -> str:
    if mean is None:
        return "n/a"
    return f"{mean:.3f}" if deviation is None else f"{mean:.3f} ± {deviation:.3f}"


def _print_summary(found: "Status") -> None:
    from fdjax.sweep.points import label

    for item in found.having("failed", "stopped"):
        print(f"\n[{label(item.point.case, item.point.values)}] {item.state}: {item.detail}\nLog: {item.log}")
    counts = Counter(item.state for item in found.points)
    print(f"\nPoints in {found.folder}: {', '.join(f'{count} {state}' for state, count in counts.items())}.")
