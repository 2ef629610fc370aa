"""train, validate and score."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

import fdjax
from fdjax.cli.arguments import DatasetArgument, EpisodeIds, Overrides, PluginNames, RunArgument, joined
from fdjax.cli.hosts import LaunchFlags
from fdjax.cli.output import fail_if_unscored, print_json, print_table
from fdjax.config.detector import PROBES
from fdjax.config.training import Launch


@dataclass
class Train:
    """Train a detector on successful demonstrations, or a probe on labelled rollouts.

    The same command resumes an interrupted run. Any setting can be given too, as in --model.width 128;
    `fdjax settings` lists them.
    """

    datasets: Annotated[list[str], tyro.conf.Positional, tyro.conf.arg(metavar="DATASET...")]
    """Datasets of one robot, or collections of them: folders, hub ids or gs:// folders."""
    out: Annotated[str, tyro.conf.arg(metavar="RUN")]
    """A new folder for the run, here or on gs://."""
    config: Annotated[str | None, tyro.conf.arg(metavar="small|base|paper|FILE")] = None
    """A preset or a YAML file. Default: small on a CPU, base on an accelerator."""
    camera: Annotated[list[list[str]], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="NAME...")] = field(
        default_factory=list
    )
    """The cameras to watch. Default: the one wrist camera, or the only camera."""
    episodes: EpisodeIds = None
    detector: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """In place of the world model: logpzo, rnd or nearest; a probe (mlp, lstm); or package.module:Name."""
    features: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """A column or side file with a vector for every frame, to watch in place of a camera."""
    labels: Annotated[list[Path] | None, tyro.conf.arg(metavar="FILE...")] = None
    """For a probe: a labels file for each dataset. Default: the datasets' own labels."""
    steps: int | None = None
    """Training steps of the detector."""
    seed: int | None = None
    init: Annotated[str | None, tyro.conf.arg(metavar="RUN")] = None
    """A finished run to adapt to this rig, from few demonstrations."""
    launch: LaunchFlags = field(default_factory=Launch)
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        cameras = ",".join(name for names in self.camera for name in names) or None
        flags: Overrides = {
            "data.cameras": cameras,
            "detector": self.detector,
            "data.features": self.features,
            "probe.steps" if self.detector in PROBES else "train.steps": self.steps,
            "seed": self.seed,
        }
        run = fdjax.train(
            self.datasets,
            self.out,
            config=self.config,
            episodes=self.episodes,
            overrides=joined(overrides, flags),
            init=self.init,
            plugins=self.plugins,
            labels=self.labels,
            launch=self.launch,
        )
        if not _leading():
            return
        record = run.record
        check = "" if run.settings.detector in PROBES else "`fdjax validate`, then "
        print(
            f"{self.out} is trained on {len(record.trained)} episodes, with {len(record.held_out)} held "
            f"out and {len(record.left_out)} left out. Next: {check}`fdjax calibrate`, on other episodes."
        )


@dataclass
class Validate:
    """Say whether the camera and the model are good enough, from successes that it was not trained on."""

    run: RunArgument
    dataset: DatasetArgument
    episodes: EpisodeIds = None
    json: bool = False
    """Print JSON."""
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.validate(
            self.run, self.dataset, episodes=self.episodes, overrides=overrides, plugins=self.plugins
        )
        if self.json:
            print_json(result)
        else:
            print(
                f"Counterfactual accuracy: {result.counterfactual_accuracy:.3f}, over {result.windows} "
                f"windows of {result.episodes} episodes.\n"
            )
            print_table(
                ("Injected fault", "AUROC", "Detected"),
                (
                    (name.replace("_", " "), f"{item.auroc:.3f}", f"{item.detected:.0%}")
                    for name, item in result.faults.items()
                ),
            )
            print(f"\n{result.verdict}")
        fail_if_unscored(result.unscored)


@dataclass
class Score:
    """Write a score for every frame, with alarms once the run is calibrated."""

    run: RunArgument
    dataset: DatasetArgument
    out: Annotated[Path, tyro.conf.arg(metavar="FILE.parquet")]
    """The scores file."""
    episodes: EpisodeIds = None
    lerobot_scores: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """Also write scores/NAME.parquet into the dataset, for LeRobot to load."""
    repo_id: Annotated[str | None, tyro.conf.arg(metavar="USER/DATASET")] = None
    """The id under which LeRobot opens that dataset. Default: its path's last two folders."""
    launch: LaunchFlags = field(default_factory=Launch)
    plugins: PluginNames = ()

    def __call__(self, overrides: Overrides) -> None:
        result = fdjax.score(
            self.run,
            self.dataset,
            self.out,
            episodes=self.episodes,
            overrides=overrides,
            plugins=self.plugins,
            lerobot_scores=self.lerobot_scores,
            repo_id=self.repo_id,
            launch=self.launch,
        )
        if not _leading():
            return
        quiet = "none" if result.calibrated else "not calibrated"
        print_table(
            ("Episode", "Peak", "First alarm", "Channel"),
            (
                (
                    item.episode_index,
                    f"{item.peak:.4g}",
                    quiet if item.alarm_frame is None else f"frame {item.alarm_frame}",
                    item.channel,
                )
                for item in result.episodes
            ),
        )
        for item in result.episodes:
            if item.reason:
                print(f"Episode {item.episode_index}: {item.reason}")
        alarmed = sum(item.alarm_frame is not None for item in result.episodes)
        summary = (
            f"{alarmed} of {len(result.episodes)} scored episodes raised an alarm"
            if result.calibrated
            else "Alarms need `fdjax calibrate`"
        )
        print(f"\n{summary}. The scores are in {result.path}.")
        if result.lerobot:
            print(f"LeRobot loads {result.lerobot.path} under the repo_id {result.lerobot.repo_id}.")
        fail_if_unscored(result.unscored)


def _leading() -> bool:
    """One host prints the result."""
    from fdjax.cluster import hosts

    return hosts.leading()
