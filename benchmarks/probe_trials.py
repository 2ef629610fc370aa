"""What the two probe benchmarks share: training a probe on a split, and figures over the splits."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.stats import sem, t

from fdjax.config.detector import ProbeKind
from fdjax.config.loading import override
from fdjax.config.settings import Settings
from fdjax.data.labels import Label
from fdjax.data.rollouts import vectors_digest
from fdjax.evaluation.curves import Curve
from fdjax.evaluation.metrics import Case
from fdjax.probes.pool import Rollout
from fdjax.probes.separation import within_task_auroc
from fdjax.probes.training import fit_probe
from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.probe import Probe
from fdjax.runtime.verdict import Fault
from fdjax.storage.files import digest

ALPHA = 0.05
SPLITS = 5
LSTM_WIDTH = 64
"""A quarter of the default, to be affordable on a CPU."""

Reader = Callable[[np.ndarray], np.ndarray]
Figures = dict[str, float]


def probe_settings(kind: ProbeKind, seed: int, lstm_width: int) -> Settings:
    width = {"probe.width": lstm_width} if kind == "lstm" else {}
    return override(Settings(), {"detector": kind, "seed": seed, "data.features": "vectors"} | width)


def trained_probe(
    work: Path, trained: Sequence[Rollout], held_out: Sequence[Rollout], settings: Settings
) -> Reader:
    """As `fdjax train` makes it. It is kept in `work`, and every split finds the compiled program cached."""
    sides = [[vectors_digest(rollout.vectors) for rollout in side] for side in (trained, held_out)]
    path = (
        work / f"{digest(sides, settings.detector, settings.seed, settings.probe.model_dump())}.safetensors"
    )
    if not path.is_file():
        work.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as folder:
            about, tensors = fit_probe(trained, held_out, settings, Path(folder), [*trained, *held_out])
        path.with_suffix(".json").write_text(json.dumps(about))
        save_file(tensors, path)
    return Probe(json.loads(path.with_suffix(".json").read_text()), load_file(path)).curve


def timer(vectors: np.ndarray) -> np.ndarray:
    return np.arange(len(vectors), dtype=float)


def scored(read: Reader, rollouts: Sequence[Rollout]) -> dict[Rollout, Case]:
    """Vectors that the probe takes as broken give NaN, which is an alarm."""
    cases = {}
    for index, rollout in enumerate(rollouts):
        steps = np.arange(len(rollout.vectors))
        try:
            scores = read(rollout.vectors)
        except Fault:
            scores = np.full(len(steps), np.nan)
        cases[rollout] = Case(Curve(index, rollout.task, 1.0, steps, scores, ()), Label(rollout.success))
    return cases


def band(cases: Mapping[Rollout, Case], alpha: float = ALPHA) -> Threshold:
    usable = {
        item: case.curve for item, case in cases.items() if item.success and np.isfinite(case.curve.peak)
    }
    return Threshold.band(
        [curve.scores for curve in usable.values()], alpha, [item.family for item in usable]
    )


def alarm_rate(cases: Sequence[Case], threshold: Threshold, success: bool) -> float:
    return float(
        np.mean([threshold.alarms(c.curve.scores).any() for c in cases if c.label.success == success])
    )


def auroc(cases: Sequence[Case], cuts: Mapping[str, int] | None = None) -> float:
    """Of the peaks within each task, up to the task's cut."""
    seen = [case.curve.scores[: cuts and cuts[case.curve.task]] for case in cases]
    peaks = np.array([np.nan_to_num(scores, nan=np.inf).max() for scores in seen])
    tasks = np.unique([case.curve.task for case in cases], return_inverse=True)[1]
    return within_task_auroc(peaks, np.array([not case.label.success for case in cases]), tasks)


def shortest(rollouts: Sequence[Rollout]) -> dict[str, int]:
    tasks = {rollout.task for rollout in rollouts}
    return {task: min(len(item.vectors) for item in rollouts if item.task == task) for task in tasks}


def print_figures(rows: Mapping[str, Sequence[Figures]]) -> None:
    """A Markdown table of each figure's mean over the splits, with its 95% t-interval."""
    names = list(next(iter(rows.values()))[0])
    print(f"| | {' | '.join(names)} |\n|{'---|' * (1 + len(names))}")
    for title, splits in rows.items():
        values = np.array([[figures[name] for name in names] for figures in splits])
        margins = t.ppf(0.975, len(values) - 1) * sem(values)
        cells = (
            f"{mean:.3f} ± {margin:.3f}" for mean, margin in zip(values.mean(axis=0), margins, strict=True)
        )
        print(f"| {title} | {' | '.join(cells)} |")
    print()
