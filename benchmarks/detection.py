"""Reproduce the detection figures of docs/benchmark.md. Needs the extra `sim`.

    python benchmarks/detection.py --work runs/benchmark --real PATH/TO/cr5-banana

Datasets, runs and results stay in --work, and whatever is there already is not made again.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tyro

import fdjax
from fdjax.data.labels import own_label
from fdjax.evaluation import metrics
from fdjax.evaluation.curves import Curve
from fdjax.runs.folder import RunFolder
from fdjax.runtime.score.pooling import pooled
from fdjax.runtime.score.readout import Readout
from fdjax.scoring.scorer import Scored, Scorer
from fdjax.sim import Suite, generate
from fdjax.sim.policy.training import train_policy

Part = Literal["defaults", "baselines", "ablations"]

ALPHA = 0.05
PUBLISHED = {
    "model.layout": "published",
    "augment.retimed_share": 0,
    "augment.noise": 0,
    "train.batch": 8,
    "score.readout": "published",
}
BASELINES = {
    "published layout and score": PUBLISHED,
    "logpZO": {"detector": "logpzo"},
    "RND": {"detector": "rnd"},
    "nearest neighbour": {"detector": "nearest"},
}
SHORT = {"train.steps": 500}
ABLATIONS: dict[str, dict[str, object]] = {
    "both pathways, K=4, wrist": {},
    "no action pathway": {"model.cross_attention": False, "model.modulation": False},
    "cross-attention only": {"model.modulation": False},
    "modulation only": {"model.cross_attention": False},
    "K=1": {"model.horizon": 1},
    "fixed camera": {"data.cameras": "fixed"},
}
PARTS = {
    "transport channel": ("worst patches",),
    "pose channels": ("pose offset", "pose surprise", "lost time"),
    "other channels": ("unfamiliar view", "opening", "obstruction", "frozen", "jump", "cut", "joints"),
}


@dataclass(frozen=True)
class Benchmark:
    work: Path = Path("runs/benchmark")
    real: Path | None = None
    """The cr5-banana dataset, for the row of injected faults."""
    parts: tuple[Part, ...] = ("defaults",)
    suites: tuple[Suite, ...] = ("staged", "deployment", "natural")
    split: Literal["dev", "test"] = "test"
    """Choose settings on dev, never on test."""

    def dataset(self, suite: Suite, split: Literal["demos", "dev", "test"]) -> Path:
        path = self.work / "data" / f"{suite}-{split}"
        cameras = ("wrist", "fixed") if suite == "staged" else ("wrist",)
        if path.is_dir():
            return path
        policy = train_policy(self.work / "policy") if suite == "natural" else None
        return generate(path, suite=suite, split=split, cameras=cameras, policy=policy)

    def remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        path = self.work / "results" / f"{name}-{self.split}.json"
        if not path.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute(), indent=1))
        return json.loads(path.read_text())

    def simulated(
        self, suite: Suite, name: str, settings: dict[str, object], scoring: dict[str, object]
    ) -> Any:
        taught: Suite = "staged" if suite == "natural" else suite
        run = fdjax.train(
            self.dataset(taught, "demos"), self.work / f"{taught}-{name}", config="small", overrides=settings
        )
        return measured(RunFolder.open(run, scoring), self.dataset(suite, self.split))

    def injected(self, dataset: Path) -> Any:
        run = fdjax.train(dataset, self.work / "cr5-banana", config="small", episodes="0:40")
        return asdict(
            fdjax.validate(run.folder, dataset, episodes="50:81" if self.split == "test" else "40:50")
        )

    def row(self, suite: Suite, title: str, settings: dict[str, object], **scoring: object) -> Any:
        name = "".join(letter if letter.isalnum() else "-" for letter in title) if settings else "defaults"
        overrides = {f"score.{key}": value for key, value in scoring.items()}
        key = "-".join([suite, name, *map(str, scoring.values())])
        return self.remembered(key, lambda: self.simulated(suite, name, settings, overrides))

    def table(self, suite: Suite) -> Iterator[tuple[str, Any]]:
        if "defaults" in self.parts:
            yield from self.row(suite, "defaults", {}).items()
        if "baselines" in self.parts:
            yield "forward error", self.row(suite, "", {}, readout="forward")["score"]
            one_call = self.row(suite, "", {}, solver="halfway")
            yield from ((f"one call: {name}", result) for name, result in one_call.items())
            yield from (
                (title, self.row(suite, title, settings)["score"]) for title, settings in BASELINES.items()
            )
        if "ablations" in self.parts and suite == "staged":
            for title, settings in ABLATIONS.items():
                results = self.row(suite, title, SHORT | settings)
                yield title, results["transport channel"]


def measured(run: RunFolder, dataset: Path) -> dict[str, Any]:
    """The figures of each reading, and of the timer."""
    scorer, cases = Scorer(run), dict[str, list[metrics.Case]]()
    for scored in scorer.score_all(scorer.select(dataset, None)):
        label = own_label(scored.episode)
        for reading, curve in readings(scorer.camera.readout, scored):
            cases.setdefault(reading, []).append(metrics.Case(curve, label))
    cases["timer"] = metrics.timer(cases["score"])
    return {reading: figures(group) for reading, group in cases.items()}


def readings(readout: Readout, scored: Scored) -> Iterator[tuple[str, Curve]]:
    """The run's score and, where it has channels, what parts of it would give alone."""
    curve = scored.curve
    yield "score", curve
    if readout.channels:
        for title, names in PARTS.items():
            levels = {name: values for name, values in curve.channels.items() if name.endswith(names)}
            yield title, replace(curve, channels=levels, scores=pooled(levels).scores)


def figures(cases: list[metrics.Case]) -> dict[str, Any]:
    size = metrics.draw_size(sum(case.label.success for case in cases), ALPHA, band=False)
    assert size is not None
    fewest = metrics.over_draws(cases, ALPHA, 19)
    return {"auroc": metrics.peak_auroc(cases), "from_19": fewest, **metrics.over_draws(cases, ALPHA, size)}


def cell(estimate: metrics.Estimate | None, form: str) -> str:
    return (
        "n/a"
        if estimate is None
        else f"{estimate['value']:{form}} ({estimate['low']:{form}}-{estimate['high']:{form}})"
    )


def main(benchmark: Benchmark) -> None:
    forms = {"detection_rate": ".1%", "false_alarm_rate": ".1%", "auroc": ".3f", "time_to_alarm": ".1f"}
    for suite in benchmark.suites:
        print(f"\n| {suite} | Detected | False alarms | AUROC | Seconds to alarm |\n|---|---|---|---|---|")
        for title, result in benchmark.table(suite):
            print(
                f"| {title} | {' | '.join(cell(result[key], form) for key, form in forms.items())} |",
                flush=True,
            )
    if (real := benchmark.real) is not None:
        result = benchmark.remembered("cr5-banana", lambda: benchmark.injected(real))
        print("\n| cr5-banana | Detected | AUROC |\n|---|---|---|")
        for fault, found in result["faults"].items():
            print(f"| {fault} | {found['detected']:.0%} | {found['auroc']:.3f} |")
        print(f"\nCounterfactual accuracy: {result['counterfactual_accuracy']:.3f}")


if __name__ == "__main__":
    main(tyro.cli(Benchmark, description=__doc__))
