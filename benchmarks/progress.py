"""Reproduce the figures of docs/benchmark.md. Needs the extra `sim`.

    python benchmarks/progress.py --work runs/benchmark --real PATH/TO/cr5-banana

It shares --work with detection.py, and whatever is there already is not made again.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import numpy as np
import tyro
from detection import figures

import fdjax
from fdjax.config.progress import ProgressSettings, Supervision
from fdjax.data.labels import own_label
from fdjax.evaluation.curves import Curve
from fdjax.evaluation.metrics import Case
from fdjax.progress.accuracy import Accuracy, Detection
from fdjax.progress.alignment import Staged, Values, align, success_labels
from fdjax.progress.fitting import Fitted, LabelledProgress, fit_estimator, follow
from fdjax.progress.labelled import LabelledEpisode, embed_ahead, with_outcomes
from fdjax.progress.proposal import Proposal, Stage, TaskStages
from fdjax.progress.rules import Summary, quality
from fdjax.progress.stages import staged
from fdjax.runs.folder import RunFolder
from fdjax.runtime.score.pooling import pooled
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.scorer import Scorer, Unfused
from fdjax.sim import generate
from fdjax.sim.policy.training import train_policy

Part = Literal["supervision", "labels", "channel"]
Source = Literal["columns", "subtasks", "gripper", "proposal"]
Figures = dict[str, float]

SEEDS = (0, 1, 2)
TOP = 50
POOL: dict[str, dict[str, Any]] = {
    "train": {"split": "train", "successes": 36, "failures": 36},
    "dev": {"split": "dev", "successes": 8, "failures": 8},
    "test": {"split": "test", "successes": 18, "failures": 18},
    "shifted": {"split": "test", "successes": 18, "failures": 18, "perturbation": "visual"},
}


@dataclass(frozen=True)
class Benchmark:
    work: Path = Path("runs/benchmark")
    real: Path | None = None
    """The cr5-banana dataset."""
    parts: tuple[Part, ...] = get_args(Part)
    split: Literal["dev", "test"] = "test"
    """Choose settings on dev, never on test."""

    def dataset(self, name: str, **options: Any) -> Path:
        path = self.work / "data" / name
        if not path.is_dir():
            policy = train_policy(self.work / "policy") if options["suite"] == "natural" else None
            generate(path, cameras=("wrist",), policy=policy, **options)
        return path

    def run(self, suite: str) -> Path:
        path = self.work / f"{suite}-defaults"
        if not (path / "detector.safetensors").is_file():
            fdjax.train(self.dataset(f"{suite}-demos", suite=suite, split="demos"), path, config="small")
        return path

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / "results" / f"progress-{name}-{self.split}.json"
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute(), indent=1))
        return json.loads(path.read_text())

    def seeded(self, name: str, compute: Callable[[int], Any]) -> list[Any]:
        return [self.remembered(f"{name}-{seed}", partial(compute, seed)) for seed in SEEDS]

    @property
    def reported(self) -> tuple[str, ...]:
        return ("test", "shifted") if self.split == "test" else ("dev",)

    @cached_property
    def scorer(self) -> BatchScorer:
        return BatchScorer(RunFolder.open(self.run("staged")).required_camera_model())

    @cached_property
    def pool(self) -> dict[str, list[LabelledEpisode]]:
        pool, tasks = {}, ("place", "stack", "unstack")
        for name in ("train", "dev", *self.reported):
            path = self.dataset(f"natural-{name}", suite="natural", task=tasks, handover=0.5, **POOL[name])
            episodes = self.scorer.select(path, None)
            embed_ahead(self.scorer.encoder, episodes)
            pool[name] = with_outcomes(episodes, None, all_successful=False)
        return pool

    @cache  # noqa: B019
    def examples(self, name: str, source: Source = "columns") -> list[LabelledProgress]:
        labelled_episodes = self.pool[name]
        if source == "proposal":
            found = staged(
                labelled_episodes,
                self.scorer,
                proposal=exact_proposal(list(staged(labelled_episodes, None).values())),
            )
        else:
            found = staged(labelled_episodes, self.scorer, source)
        return list(map(LabelledProgress, found, align(list(found.values()))))

    def supervised(self, supervision: Supervision, source: Source, seed: int) -> dict[str, Figures]:
        """Whatever labels it learns from, an estimator is measured against those from simulator state."""
        examples = [self.examples(name, source) for name in ("train", "dev")]
        fitted = fit(self.scorer, ProgressSettings(supervision=supervision), seed, *examples)
        return {name: estimated(fitted, self.scorer, self.examples(name)) for name in self.reported}

    def labelled(self, name: str, source: Source) -> Figures:
        return judged([item.progress for item in self.examples(name, source)], self.examples(name))

    def channel(self, seed: int) -> dict[str, Figures]:
        """The estimator learns from the run's own demonstrations, so it sees no failure."""
        demos, scored = (
            self.dataset(f"deployment-{split}", suite="deployment", split=split)
            for split in ("demos", self.split)
        )
        with TemporaryDirectory() as folder:
            run = copytree(self.run("deployment"), Path(folder) / "run")
            fdjax.train_progress(run, demos, seed=seed)
            scorer = Scorer(RunFolder.open(run))
        (centre, unit), cases, flagged = scorer.ensemble.cards["progress"].scale, {}, []
        for unfused in self.world_model(scored):
            followed = follow(scorer.ensemble.members["progress"], self.deployment.camera, unfused.episode)
            world, label = unfused.camera.reading.levels, own_label(unfused.episode)
            steps = len(pooled(world).scores)
            own = {"progress": (followed.shortfall[-steps:] - centre) / unit}
            flagged.append(bool(Summary.of(followed.progress).failure))
            for name, levels in (("world model", world), ("progress", own), ("both", world | own)):
                frames, fps = np.array(unfused.rows[-steps:]), unfused.episode.dataset.info.fps
                curve = Curve(0, "", fps, frames, pooled(levels).scores, (), channels=levels, pooled=True)
                cases.setdefault(name, []).append(Case(curve, label))
        keys = ("detection_rate", "false_alarm_rate", "auroc", "time_to_alarm")
        results = {name: figures(group) for name, group in cases.items()}
        rule = Detection.of([not case.label.success for case in cases["both"]], flagged)
        rates = rule.detected / rule.failures, rule.false_alarms / rule.successes
        return {name: {key: found[key]["value"] for key in keys} for name, found in results.items()} | {
            "published rule": dict(zip(keys, rates, strict=False))
        }

    @cached_property
    def deployment(self) -> Scorer:
        return Scorer(RunFolder.open(self.run("deployment")))

    @cache  # noqa: B019
    def world_model(self, dataset: Path) -> list[Unfused]:
        return list(self.deployment.unfused(self.deployment.select(dataset, None)))

    def on_real(self, dataset: Path, seed: int) -> Figures:
        run = self.work / "cr5-banana"
        if not (run / "detector.safetensors").is_file():
            fdjax.train(dataset, run, config="small", episodes="0:40")
        scorer = BatchScorer(RunFolder.open(run).required_camera_model())
        trained, dev, test = (
            [
                LabelledProgress(LabelledEpisode(e, True), success_labels(e.meta.length))
                for e in scorer.select(dataset, episodes)
            ]
            for episodes in ("0:40", "40:50", "50:81")
        )
        fitted = fit(scorer, ProgressSettings(), seed, trained, dev)
        return estimated(fitted, scorer, test if self.split == "test" else dev)


def fit(
    scorer: BatchScorer,
    settings: ProgressSettings,
    seed: int,
    trained: list[LabelledProgress],
    dev: list[LabelledProgress],
) -> Fitted:
    with TemporaryDirectory() as folder:
        return fit_estimator(
            scorer, settings, seed, trained, dev, Path(folder) / "state", Path(folder) / "logs"
        )


def exact_proposal(episodes: Sequence[Staged]) -> Proposal:
    """The best that a model could propose: the simulator's own stages, in one success of each task."""
    plans = {}
    for episode in episodes:
        runs = list(episode.runs())
        if episode.success and len(runs) == len(dict(runs)) and episode.task not in plans:
            stages = [Stage(name=name, subgoal=name, frame=run.stop - 1) for name, run in runs]
            plans[episode.task] = TaskStages(task=episode.task, episode=episode.episode_index, stages=stages)
    return Proposal(dataset="", tasks=list(plans.values()))


def estimated(fitted: Fitted, scorer: BatchScorer, examples: Sequence[LabelledProgress]) -> Figures:
    followed = [follow(fitted.estimator, scorer, item.labelled.episode) for item in examples]
    truth = [
        LabelledProgress(item.labelled, item.progress[own.rows])
        for item, own in zip(examples, followed, strict=True)
    ]
    right = [own.done[-1] == item.labelled.success for item, own in zip(examples, followed, strict=True)]
    return judged([own.progress for own in followed], truth) | {"done is right": float(np.mean(right))}


def judged(curves: Sequence[Values], truth: Sequence[LabelledProgress]) -> Figures:
    found, successes = {}, np.array([item.labelled.success for item in truth])
    for name, success in (("successes", True), ("failures", False)):
        pairs = [(curves[index], truth[index].progress) for index in np.flatnonzero(successes == success)]
        if accuracy := Accuracy.of(pairs):
            found |= {f"{key}, {name}": value for key, value in asdict(accuracy).items()}
    summaries = [Summary.of(curve) for curve in curves]
    rule = Detection.of((~successes).tolist(), [bool(item.failure) for item in summaries])
    found["false alarms"] = rule.false_alarms / rule.successes
    if rule.f1 is None:
        return found
    return found | {
        "F1": rule.f1,
        f"top {TOP}": float(successes[np.argsort(-quality(summaries))[:TOP]].mean()),
    }


def show(title: str, rows: dict[str, list[Figures]]) -> None:
    """Means, with the standard deviation where there are several seeds."""
    keys = list(next(iter(rows.values()))[0])
    print(f"\n| {title} | {' | '.join(keys)} |\n{'|---' * (len(keys) + 1)}|")
    for name, seeds in rows.items():
        columns = [[seed[key] for seed in seeds] for key in keys if key in seeds[0]]
        cells = [f"{np.mean(v):.3f}" + (f" ± {np.std(v, ddof=1):.3f}" if len(v) > 1 else "") for v in columns]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def tables(benchmark: Benchmark) -> Iterator[tuple[str, dict[str, list[Figures]]]]:
    if "supervision" in benchmark.parts:
        kinds = [*((kind, "columns") for kind in get_args(Supervision)), ("failures_rewind", "gripper")]
        rows = {
            ", ".join(kind): benchmark.seeded("-".join(kind), partial(benchmark.supervised, *kind))
            for kind in kinds
        }
        for name in next(iter(rows.values()))[0]:
            yield name, {kind: [seed[name] for seed in seeds] for kind, seeds in rows.items()}
    if "labels" in benchmark.parts:
        for name in benchmark.reported:
            labelled = partial(benchmark.labelled, name)
            sources = {s: benchmark.remembered(f"{name}-{s}", partial(labelled, s)) for s in get_args(Source)}
            yield f"labels, {name}", {source: [found] for source, found in sources.items()}
    if "channel" in benchmark.parts:
        seeds = benchmark.seeded("demos", benchmark.channel)
        yield "deployment", {row: [seed[row] for seed in seeds] for row in seeds[0]}
    if benchmark.real is not None:
        yield (
            "cr5-banana",
            {"rewind": benchmark.seeded("cr5-banana", partial(benchmark.on_real, benchmark.real))},
        )


if __name__ == "__main__":
    for table in tables(tyro.cli(Benchmark, description=__doc__)):
        show(*table)
