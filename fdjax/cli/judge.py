"""`fdjax judge`, `fdjax compare` and `fdjax curate`."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

import fdjax
from fdjax.cli.arguments import DatasetArgument, EpisodeIds, LabelsFile, Overrides, PluginNames, RunArgument
from fdjax.cli.output import fail_if_unscored, print_json, print_table

if TYPE_CHECKING:
    from fdjax.commands.judge import Judgement, SuccessRate

_SHOWN = 10


@dataclass
class Judge:
    """Say which episodes succeeded, and give the success rate. It needs no label and no calibration."""

    run: RunArgument
    dataset: DatasetArgument
    labels: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """A CSV with episode_index and success, for any of the episodes. The dataset's own are not read."""
    sample: Annotated[int, tyro.conf.arg(metavar="N")] = 20
    """How many random episodes it asks you to label, for an interval that includes its own errors."""
    episodes: EpisodeIds = None
    json: bool = False
    """Print JSON."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.judge(
            self.run,
            self.dataset,
            labels=self.labels,
            sample=self.sample,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        if self.json:
            print_json(result)
        else:
            self._print(result)
        fail_if_unscored(result.unscored)

    def _print(self, result: "Judgement") -> None:
        print_table(
            ("Episode", "Outcome", "Labelled by", "Why"),
            (
                (
                    item.episode_index,
                    ("failure", "success")[item.success] + ", unsure" * item.unsure,
                    item.labelled_by,
                    item.reason,
                )
                for item in result.episodes
            ),
        )
        if result.groups:
            print()
            print_table(
                ("Task", "Policy", "Episodes", "Success rate", "By"),
                ((each.task, each.policy, each.count, _rate(each), each.basis) for each in result.groups),
            )
        if result.basis == "labels":
            print(f"\nThe success rate is {_rate(result)}, by the judge and {result.sampled} random labels.")
        else:
            print(f"\nThe judge's own success rate is {_rate(result)}. That interval leaves out its errors.")
        if unsure := [str(item.episode_index) for item in result.episodes if item.unsure]:
            print(f"It is unsure of {len(unsure)} of {result.count} episodes: {','.join(unsure)}")
        if result.to_label and self.labels:
            print(f"The random sample counts only up to episode {result.to_label[0]}, which has no label.")
        if result.to_label:
            known = ["--labels", str(self.labels)] if self.labels else []
            ids = ",".join(map(str, result.to_label))
            command = [
                "fdjax",
                "evaluate",
                self.run,
                self.dataset,
                *known,
                "--episodes",
                ids,
                "--out",
                "sample",
            ]
            print(
                "For a valid interval, label this random sample in the report, and give --labels the saved "
                f"file:\n  {shlex.join(command)}"
            )


@dataclass
class Compare:
    """Say which policy is better at each task. You may stop the trials as soon as that is decided."""

    run: RunArgument
    datasets: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="DATASET ...")]
    """One for each policy, or one whose episodes name their policies."""
    labels: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="FILE ...")] = ()
    """One for each dataset. Episodes without a label get the judge's outcome."""
    alpha: Annotated[float, tyro.conf.arg(metavar="FLOAT")] = 0.05
    """The chance of calling any policy better than one that is as good."""
    json: bool = False
    """Print JSON."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.compare(
            self.run,
            self.datasets,
            labels=self.labels,
            alpha=self.alpha,
            overrides=overrides,
            plugins=self.plugins,
        )
        if self.json:
            print_json(result)
        else:
            rows = (
                (
                    item.task,
                    *(
                        f"{name}: {won} of {tried}"
                        for name, won, tried in zip(item.policies, item.successes, item.trials, strict=True)
                    ),
                    f"{item.evidence:,.1f}" if item.evidence < 1e6 else "over a million",
                    "undecided"
                    if item.better is None
                    else f"{item.better}, after {item.decided_after} trials each",
                )
                for item in result.pairings
            )
            print_table(("Task", "Successes", "Against", "Evidence", "Better"), rows)
            print(f"\nEvidence is the factor against equal rates, and {result.needed:.3g} decides.")
            if any(item.better is None for item in result.pairings):
                print("Where it is undecided, add trials and run this again.")
            if result.model_labelled:
                print(
                    f"{result.model_labelled} outcomes are model-labelled, and the test takes them as true."
                )
        fail_if_unscored(result.unscored)


@dataclass
class Curate:
    """Rank a run's own demonstrations out of fold, and list the better ones for lerobot-train."""

    run: RunArgument
    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The folder for ranking.csv and episodes.txt."""
    drop: Annotated[float, tyro.conf.arg(metavar="SHARE")] = 0.1
    """The share of the worst that the list leaves out."""
    labels: LabelsFile = None
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.curate(
            self.run,
            self.dataset,
            self.out,
            drop=self.drop,
            labels=self.labels,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        print_table(
            ("Episode", "Kept", "Oddness", "Frame", "Why"),
            (
                (
                    item.episode_index,
                    "yes" if item.episode_index in result.kept else "no",
                    *(("", "") if item.oddness is None else (f"{item.oddness:.2f}", item.frame)),
                    item.reason,
                )
                for item in result.episodes[:_SHOWN]
            ),
        )
        print(f"\nThese are the worst. {result.ranking_path} has all {len(result.episodes)}.")
        if result.list_path:
            listed = shlex.quote(str(result.list_path))
            print(
                f'To train on the {len(result.kept)} kept: lerobot-train --dataset.episodes="$(cat {listed})"'
            )


def _rate(found: "SuccessRate") -> str:
    return f"{found.success_rate:.0%} ({found.interval[0]:.0%} to {found.interval[1]:.0%})"
