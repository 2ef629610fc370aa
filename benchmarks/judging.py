"""The judge and the curation on any scenes: their figures in docs/benchmark.md.

    python benchmarks/judging.py SUITES/natural SUITES/panda-arrange [--parts judge]

A scene and --work are as for scenes.py, whose runs it shares.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import tyro

import fdjax
from fdjax.data.episodes import Episode
from fdjax.data.labels import read_labels
from fdjax.judging.outcomes import Judge, signs_of
from fdjax.judging.rates import corrected_rate, judged_rate
from fdjax.scoring.batch_scorer import BatchScorer

DRAWS, ROLLOUTS, LABELS = 400, 200, 20
CURATED, PLANTED = 50, 5
Part = Literal["judge", "curate"]


@dataclass(frozen=True)
class Benchmark:
    scenes: tyro.conf.Positional[tuple[Path, ...]]
    work: Path = Path("runs/scenes")
    parts: tuple[Part, ...] = get_args(Part)


def truths(scene: Path) -> dict[int, bool]:
    test, file = fdjax.Dataset.open(scene / "test"), scene / "test_labels.csv"
    return {
        index: label.success
        for index, label in read_labels(list(test), file if file.is_file() else None).items()
    }


def balanced(said: np.ndarray, truth: np.ndarray) -> float:
    return (said[truth].mean() + (~said[~truth]).mean()) / 2


def judged(scene: Path, work: Path) -> str:
    """The policies are mixtures of the scene's successes and failures, with success rates from 20% to 90%."""
    out, random, known = work / "small" / f"{scene.name}-0", np.random.default_rng(0), truths(scene)
    run = fdjax.Run.open(out) if out.exists() else fdjax.train(scene / "demos", out)
    scorer = BatchScorer(run.camera_model)
    signs, ids, truth = (
        signs_of(scorer, scorer.select(scene / "test", None)),
        np.array(list(known)),
        np.array(list(known.values())),
    )
    said, unsure = np.array([Judge(signs, {}).verdict(index)[:2] for index in ids]).T
    taught = []
    for order in (random.permutation(len(ids)) for _ in range(50)):
        model, rest = Judge(signs, {index: known[index] for index in ids[order[:LABELS]]}), order[LABELS:]
        taught.append(balanced(np.array([model.verdict(index)[0] for index in ids[rest]]), truth[rest]))
    rates, intervals = np.linspace(0.2, 0.9, 8), []
    errors = rates * said[truth].mean() + (1 - rates) * said[~truth].mean() - rates
    for rate in np.resize(rates, DRAWS):
        drawn = random.choice(
            len(ids), ROLLOUTS, p=np.where(truth, rate / truth.sum(), (1 - rate) / (~truth).sum())
        )
        ours = corrected_rate(said[drawn], [*truth[drawn[:LABELS]].tolist(), *[None] * (ROLLOUTS - LABELS)])
        alone = [judged_rate(truth[drawn[:count]]) for count in (LABELS, 50)]
        intervals.append([ours.low <= rate <= ours.high, *(each.high - each.low for each in (ours, *alone))])
    covered, *widths = np.mean(intervals, axis=0)
    return (
        f"balanced accuracy {balanced(said, truth):.1%}, and {np.mean(taught):.1%} after {LABELS} labels; "
        f"unsure of {unsure.mean():.0%}, among them {(unsure & (said != truth)).sum()} of its "
        f"{(said != truth).sum()} errors; rate off by {np.abs(errors).max():.1%} at most; "
        f"the interval covers {covered:.1%}, and is {widths[0]:.0%} wide "
        f"({LABELS} labels alone {widths[1]:.0%}, 50 {widths[2]:.0%})"
    )


def unlabelled(episode: Episode) -> dict:
    rows, camera = episode.rows(), episode.dataset.default_camera()
    frames = np.stack(list(episode.images(camera, range(len(rows.states)))))
    return {"images": {"wrist": frames}, "states": rows.states, "actions": rows.actions}


def curated(scene: Path, work: Path) -> str:
    """Trains on a copy of the test split without labels: successes, and a tenth of failures."""
    known, random, out = truths(scene), np.random.default_rng(0), work / "curated" / scene.name
    good, bad = (
        random.permutation([index for index in known if known[index] == side]) for side in (True, False)
    )
    chosen, test = [*good[: CURATED - PLANTED], *bad[:PLANTED]], fdjax.Dataset.open(scene / "test")
    chosen = random.permutation(chosen).tolist()
    dataset = fdjax.Dataset.from_arrays(
        map(unlabelled, map(test.episode, chosen)),
        test.info.fps,
        joint_names=test.state_names,
        action_names=test.action_names,
    )
    # The ranking does not read the transport model, so that is hardly trained.
    run = fdjax.train(dataset, out / "run", overrides={"train.steps": 10})
    worst = fdjax.curate(run, dataset, out / "ranking").episodes[:PLANTED]
    return (
        f"{sum(not known[chosen[item.episode_index]] for item in worst)} of the worst {PLANTED} were planted"
    )


if __name__ == "__main__":
    benchmark = tyro.cli(Benchmark, description=__doc__)
    for part in benchmark.parts:
        measure = judged if part == "judge" else curated
        for folder in benchmark.scenes:
            print(f"{folder.name}: {measure(folder.resolve(), benchmark.work)}", flush=True)
