"""SAFE against SAFECAST on a contrast set of the simulator's flow policy, for docs/benchmark.md.

    python benchmarks/probes_contrast.py PATH/TO/contrast

docs/probes.md says how to make that set.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import tyro
from probe_trials import (
    LSTM_WIDTH,
    SPLITS,
    Figures,
    alarm_rate,
    auroc,
    band,
    print_figures,
    probe_settings,
    scored,
    shortest,
    trained_probe,
)

from fdjax.config.data import DataSettings
from fdjax.config.detector import PROBES
from fdjax.data.dataset import Dataset
from fdjax.data.rollouts import is_perturbed
from fdjax.evaluation.alpha_sweep import ALPHAS, alpha_swept_area
from fdjax.evaluation.metrics import Case
from fdjax.probes.near_duplicates import near_duplicates
from fdjax.probes.pool import Pool, Recorded, Rollout, split
from fdjax.probes.separation import separate

SHIFTS = {"unshifted": "", "visual": "visual", "language": "language", "joint": "joint"}
TESTED_SHARE, CALIBRATING_SHARE = 0.3, 0.25
USES = {"unperturbed": False, "contrast": True}

Cases = Mapping[Rollout, Case]


def chosen(rollouts: list[Recorded], contrast: bool) -> list[Recorded]:
    return [rollout for rollout in rollouts if contrast or not is_perturbed(rollout.episode)]


def conditions(tested: list[Recorded], cases: Cases) -> dict[str, list[Case]]:
    found = {
        name: [cases[rollout] for rollout in tested if rollout.episode.meta.perturbation == perturbation]
        for name, perturbation in SHIFTS.items()
    }
    return found | {"all four": [cases[rollout] for rollout in tested]}


def alarm_figures(sample: Cases, groups: Mapping[str, list[Case]]) -> Iterator[tuple[str, Figures]]:
    threshold, swept = band(sample), [band(sample, alpha) for alpha in ALPHAS]
    for title, success in (("False alarms", True), ("Detected", False)):
        yield title, {name: alarm_rate(cases, threshold, success) for name, cases in groups.items()}
    areas = {name: alpha_swept_area(cases, lambda _: swept) for name, cases in groups.items()}
    yield "Alpha-swept area", {name: np.nan if area is None else area for name, area in areas.items()}


def main(
    contrast: Path,
    /,
    features: str = "hidden.mean_last",
    work: Path = Path("runs/probes"),
    lstm_width: int = LSTM_WIDTH,
) -> None:
    """Families are split into training, calibration and test, and each split has its own probe seed."""
    episodes = Dataset(contrast, DataSettings(features=(features,))).episodes()
    rollouts = Pool([episodes], [None], features).rollouts
    tables: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    cuts, rejected = shortest(rollouts), []
    for seed in range(SPLITS):
        rest, tested = split(rollouts, TESTED_SHARE, seed)
        learning, calibrating = split(rest, CALIBRATING_SHARE / (1 - TESTED_SHARE), seed)
        for kind, training in product(PROBES, USES):
            settings = probe_settings(kind, seed, lstm_width)
            trained, held_out = split(chosen(learning, USES[training]), settings.probe.held_out_share, seed)
            alike = dict(near_duplicates(trained, settings.probe.near_duplicate))
            rejected += [len(alike) / len(trained)] * USES[training]
            read = trained_probe(work, [item for item in trained if item not in alike], held_out, settings)
            cases = scored(read, [*calibrating, *tested])
            groups, row = conditions(tested, cases), f"{kind.upper()}, {training} training"
            tables["AUROC"][row].append({name: auroc(group, cuts) for name, group in groups.items()})
            for calibration, contrasted in USES.items():
                sample = {rollout: cases[rollout] for rollout in chosen(calibrating, contrasted)}
                for title, figures in alarm_figures(sample, groups):
                    tables[title][f"{row}, {calibration} calibration"].append(figures)
    for title, rows in tables.items():
        print(f"{title}\n")
        print_figures(rows)
    print(f"Near-duplicates: {np.mean(rejected):.1%} of the contrast training rollouts.")
    print(json.dumps(asdict(separate(rollouts)), indent=1))


if __name__ == "__main__":
    tyro.cli(main)
