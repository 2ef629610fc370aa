"""`fdjax progress`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

import fdjax
from fdjax.cli.arguments import (
    DatasetArgument,
    EpisodeIds,
    LabelsFile,
    Overrides,
    PluginNames,
    RunArgument,
    joined,
    refuse,
)
from fdjax.cli.output import fail_if_unscored, print_json, print_table
from fdjax.config.progress import StageSource, Supervision

_AllSuccessful = Annotated[bool, tyro.conf.arg(help="State that every episode succeeded.")]
_SHOWN = 10


@dataclass
class Propose:
    """Ask a vision-language model for each task's stages and subgoals, and save them for you to edit.

    It sends the task's text and some frames to the endpoint. A key is read from FDJAX_VLM_KEY.
    """

    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="FILE.yaml")]
    """A new file for the proposal."""
    endpoint: Annotated[str, tyro.conf.arg(metavar="URL")]
    """The base address of an OpenAI-compatible server, such as http://localhost:8000/v1."""
    model: Annotated[str, tyro.conf.arg(metavar="NAME")]
    """The model's name there."""
    camera: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """Default: the one wrist camera, or the only camera."""
    pictures: int = 12
    """Frames to send for each task."""
    size: int = 384
    """Their longer side, in pixels."""
    timeout: float = 300.0
    """Seconds to wait for an answer."""
    labels: LabelsFile = None
    all_successful: _AllSuccessful = False
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        proposal = fdjax.propose_stages(**vars(self), overrides=overrides)
        print_table(
            ("Task", "Episode", "Stage", "Subgoal", "Frame"),
            (
                (plan.task, plan.episode, stage.name, stage.subgoal, stage.frame)
                for plan in proposal.tasks
                for stage in plan.stages
            ),
        )
        print(
            f"\nThese are model-labelled. Check and edit {self.out}, then: `fdjax progress stages "
            "--proposal`."
        )


@dataclass
class Stages:
    """Write a table with each frame's stage, and its distance to that stage's subgoal."""

    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="TABLE")]
    """A new CSV or parquet file."""
    run: Annotated[str | None, tyro.conf.arg(metavar="RUN")] = None
    """The run in whose latents distances are measured. A simulator's columns need none."""
    source: StageSource = "auto"
    """auto takes the first that the dataset has: the columns stage and distance, subtasks, gripper events."""
    proposal: Annotated[Path | None, tyro.conf.arg(metavar="FILE.yaml")] = None
    """Take the stages from what `fdjax progress propose` wrote."""
    gripper: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N...")] = ()
    """The grippers' places in the action, from 0. Default: found by name."""
    labels: LabelsFile = None
    all_successful: _AllSuccessful = False
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.find_stages(**vars(self), overrides=overrides)
        print_table(("Task", "Stages"), ((task, ", ".join(names)) for task, names in result.stages.items()))
        print(
            f"\nThe stages of {result.episodes} episodes are in {result.path}. Next: `fdjax progress label`."
        )


@dataclass
class Label:
    """Add the column `progress` to a table, by RoboFAPE's alignment of failures with successes."""

    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """CSV or parquet, with a row per frame: episode_index, task, success, stage, distance."""
    out: Annotated[Path, tyro.conf.arg(metavar="FILE")]
    """A CSV or parquet file."""
    tolerance: float = 0.001
    """Matches whose distances differ by no more than this are equally good. The default is for metres."""

    def __call__(self, overrides: Overrides) -> None:
        refuse(overrides)
        result = fdjax.label_progress(self.table, self.out, tolerance=self.tolerance)
        print(
            f"The progress of {result.frames} frames, in {result.successes} successes and {result.failures} "
            f"failures, is in {result.path}."
        )


@dataclass
class Train:
    """Add a progress estimator to a run. The run's scores and thresholds stay as they are.

    Any setting of the section `progress` can be given too, as in --progress.width 128.
    """

    run: RunArgument
    dataset: DatasetArgument
    table: Annotated[Path | None, tyro.conf.arg(metavar="TABLE")] = None
    """The dataset's table from `progress stages` or `progress label`. Default: both are run."""
    supervision: Supervision | None = None
    """Default: failures_rewind, which without failures is rewind."""
    demos: Annotated[tuple[str, ...], tyro.conf.arg(metavar="DATASET...")] = ()
    """Further datasets, of successes."""
    labels: LabelsFile = None
    all_successful: _AllSuccessful = False
    episodes: EpisodeIds = None
    steps: int | None = None
    seed: int | None = None
    replace: bool = False
    """Replace the run's estimator."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        arguments = dict(vars(self))
        flags = {f"progress.{name}": arguments.pop(name) for name in ("supervision", "steps")}
        result = fdjax.train_progress(**arguments, overrides=joined(overrides, flags))
        found = {"Successes": result.successes, "Failures": result.failures}
        print_table(
            ("Development split", "MSE", "Spearman"),
            ((name, f"{item.mse:.4f}", f"{item.spearman:.3f}") for name, item in found.items() if item),
        )
        print(
            f"\nThe estimator is trained on {result.trained} episodes, with {result.development} for "
            "development. `fdjax score`, `evaluate` and `export` now give progress."
        )


@dataclass
class Detect:
    """Say which episodes failed, by the published rule: progress fell, or ended below one half."""

    run: RunArgument
    dataset: DatasetArgument
    labels: LabelsFile = None
    episodes: EpisodeIds = None
    json: bool = False
    """Print JSON."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.detect_by_progress(
            self.run,
            self.dataset,
            labels=self.labels,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
        )
        if self.json:
            print_json(result)
        else:
            print_table(
                ("Episode", "Final progress", "Worst correlation", "Failure"),
                (
                    (
                        item.episode_index,
                        f"{item.summary.final_progress:.2f}",
                        f"{item.summary.worst_correlation:.2f}",
                        item.failure or "no",
                    )
                    for item in result.episodes
                ),
            )
            print(
                f"\n{sum(bool(item.failure) for item in result.episodes)} of {len(result.episodes)} failed."
            )
            if (found := result.detection) and found.failures + found.successes:
                print(
                    f"Of the episodes that are new to the estimator, the rule flags {found.detected} of "
                    f"{found.failures} failures and {found.false_alarms} of {found.successes} successes."
                    + ("" if found.f1 is None else f" F1 is {found.f1:.3f}.")
                )
        fail_if_unscored(result.unscored)


@dataclass
class Rank:
    """Rank episodes by their progress, and list the best for --episodes or LeRobot's --dataset.episodes."""

    run: RunArgument
    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")]
    """The folder for ranking.csv and episodes.txt."""
    top: Annotated[int | None, tyro.conf.arg(metavar="N")] = None
    """How many to list. Default: the likely successes, which end done and raise no alarm."""
    labels: LabelsFile = None
    episodes: EpisodeIds = None
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.rank_by_progress(**vars(self), overrides=overrides)
        print_table(
            ("Episode", "Score", "Final progress", "Failure"),
            (
                (
                    item.episode_index,
                    f"{score:.3f}",
                    f"{item.summary.final_progress:.2f}",
                    item.failure or "no",
                )
                for item, score in zip(result.episodes[:_SHOWN], result.scores, strict=False)
            ),
        )
        print(f"\nThe ranking of {len(result.episodes)} episodes is in {result.ranking_path}.")
        if result.list_path:
            print(f"The ids of {len(result.chosen)} of them are in {result.list_path}.")
        else:
            print("None is a likely success, so there is no list. --top N lists the best even so.")
        fail_if_unscored(result.unscored)


@dataclass
class Progress:
    """Progress that can go backward: its labels, its estimator, and detection and ranking with it."""

    action: Annotated[Propose | Stages | Label | Train | Detect | Rank, tyro.conf.arg(name="")]

    def __call__(self, overrides: Overrides) -> None:
        self.action(overrides)
