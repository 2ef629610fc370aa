"""Detection on any scenes: the figures of docs/benchmark.md.

    python benchmarks/scenes.py SUITES/sawyer-bin SUITES/panda-lift [--seeds 0 1 2] [--config FILE]

A scene is a folder with the datasets `demos` and `test`. The labels are those of `test`, or `test_labels.csv`
beside it. Runs stay in --work, and one that is there already is not trained again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import tyro

import fdjax
from fdjax.data.labels import read_labels
from fdjax.evaluation import metrics
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS

ALPHA, CALIBRATION = 0.05, 19
LEARNED = ("pose offset", "pose surprise", "lost time", "worst patches")
FORMS = {"Detected": ".0%", "False alarms": ".1%", "AUROC": ".3f", "Seconds to alarm": ".1f", "Timer": ".0%"}


@dataclass(frozen=True)
class Benchmark:
    scenes: tyro.conf.Positional[tuple[Path, ...]]
    work: Path = Path("runs/scenes")
    config: str = "small"
    """A preset or a settings file."""
    seeds: tuple[int, ...] = (0,)
    """The figures are means over these training seeds."""
    earlier: bool = False
    """Score the same networks with the nine weighted channels of fdjax 0.2.0."""
    details: bool = False
    """Also give each failure mode, and what the score would detect without each channel."""

    def cases(self, scene: Path, seed: int) -> list[metrics.Case]:
        out = self.work / Path(self.config).stem / f"{scene.resolve().name}-{seed}"
        run = fdjax.train(scene / "demos", out, config=self.config, overrides={"seed": seed})
        if self.earlier:
            run = fdjax.Run.open(run, {"score.readout": "channels", "score.channels": FORMAT_2_CHANNELS})
        test, file = fdjax.Dataset.open(scene / "test"), scene / "test_labels.csv"
        labels = read_labels(list(test), file if file.is_file() else None)
        return [metrics.Case(curve, labels[curve.episode_index]) for curve in run.curves(test)]


def over_draws(cases: list[metrics.Case]) -> metrics.AlarmMetrics:
    return metrics.over_draws(cases, ALPHA, CALIBRATION)


def figures(cases: list[metrics.Case]) -> list[float]:
    found, timer = over_draws(cases), over_draws(metrics.timer(cases))
    estimates = (
        found["detection_rate"],
        found["false_alarm_rate"],
        metrics.peak_auroc(cases),
        found["time_to_alarm"],
        timer["detection_rate"],
    )
    return [estimate["value"] if estimate else np.nan for estimate in estimates]


def details(cases: list[metrics.Case]) -> Iterator[tuple[str, float]]:
    for mode in over_draws(cases)["by_mode"]:
        yield f"mode {mode['mode']}", mode["detection_rate"]["value"]
    for name in cases[0].curve.channels:
        yield f"without {name}", detected(cases, set(cases[0].curve.channels) - {name})
    learned = {name for name in cases[0].curve.channels if name.endswith(LEARNED)}
    yield "only the learned flows", detected(cases, learned)
    yield "the unluckiest tenth of calibrations", unluckiest(cases)


def detected(cases: list[metrics.Case], names: set[str]) -> float:
    def kept(curve: fdjax.Curve) -> fdjax.Curve:
        return replace(curve, channels={name: curve.channels[name] for name in sorted(names)})

    return over_draws([replace(case, curve=kept(case.curve)) for case in cases])["detection_rate"]["value"]


def unluckiest(cases: list[metrics.Case]) -> float:
    """The mean detection under the tenth of the thresholds that detect least."""
    random, rates = np.random.default_rng(0), []
    successes = [case.curve for case in cases if case.label.success]
    for _ in range(metrics.DRAWS):
        drawn = [successes[place] for place in random.choice(len(successes), CALIBRATION, replace=False)]
        threshold = metrics.fit_threshold(drawn, ALPHA, band=False)
        hits = [
            (case.curve.crosses(threshold) & case.counted).any() for case in cases if not case.label.success
        ]
        rates.append(np.mean(hits))
    return float(np.mean(sorted(rates)[: len(rates) // 10]))


def row(title: str, values: list[float]) -> str:
    return f"| {title} | {' | '.join(map(format, values, FORMS.values()))} |"


def main(benchmark: Benchmark) -> None:
    print(f"| Scene | {' | '.join(FORMS)} |\n{'|---' * (len(FORMS) + 1)}|")
    rows = []
    for scene in benchmark.scenes:
        seeds = [benchmark.cases(scene, seed) for seed in benchmark.seeds]
        rows.append(np.mean(list(map(figures, seeds)), axis=0))
        print(row(scene.resolve().name, rows[-1]), flush=True)
        for found in (
            zip(*map(details, seeds), strict=True) if benchmark.details and not benchmark.earlier else ()
        ):
            print(row(f"... {found[0][0]}", [np.mean([value for _, value in found])]))
    print(row("Mean", np.mean(rows, axis=0)))


if __name__ == "__main__":
    main(tyro.cli(Benchmark, description=__doc__))
