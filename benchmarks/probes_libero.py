"""The probes against a timer on logs of the flow policy pi0 in LIBERO-10, for docs/benchmark.md.

    python benchmarks/probes_libero.py PATH/TO/pi0-libero-logs

The logs hold 11 features of the actions and the arm at each step. They are not hidden states.
"""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
import tyro
from probe_trials import (
    LSTM_WIDTH,
    SPLITS,
    Figures,
    Reader,
    alarm_rate,
    auroc,
    band,
    print_figures,
    probe_settings,
    scored,
    shortest,
    timer,
    trained_probe,
)

from fdjax.config.detector import PROBES
from fdjax.probes.pool import Rollout, split
from fdjax.probes.separation import separate

BANDS_PER_SPLIT = 40
EVALUATED_SHARE = 0.4


def read_logs(folder: Path) -> list[Rollout]:
    """The step's own number `t` is left out: it would be the timer."""
    logs = [
        json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()
    ]
    names = [name for name in logs[0]["steps"][0] if name != "t"]
    return [
        Rollout(
            log["task_description"],
            log["success"],
            f"{log['task_id']}-{log['episode_id']}",
            np.array([[step[name] for name in names] for step in log["steps"]], np.float32),
        )
        for log in logs
    ]


def judge(
    read: Reader, seen: list[Rollout], unseen: list[Rollout], cuts: dict[str, int]
) -> dict[str, Figures]:
    """Each band comes from a random half of the seen tasks' successes."""
    cases, random = scored(read, [*seen, *unseen]), np.random.default_rng(0)
    successes = [rollout for rollout in seen if rollout.success]
    halves = [random.permutation(len(successes))[: len(successes) // 2] for _ in range(BANDS_PER_SPLIT)]
    drawn = [{successes[place]: cases[successes[place]] for place in half} for half in halves]
    bands = [(band(sample), sample) for sample in drawn]

    def figures(rollouts: list[Rollout]) -> Figures:
        whole = [cases[rollout] for rollout in rollouts]
        tests = [(item, [cases[other] for other in rollouts if other not in used]) for item, used in bands]
        return {
            "AUROC, equal-length prefixes": auroc(whole, cuts),
            "AUROC, whole episodes": auroc(whole),
            "False alarms": float(np.mean([alarm_rate(rest, item, True) for item, rest in tests])),
            "Detected": float(np.mean([alarm_rate(rest, item, False) for item, rest in tests])),
        }

    return {"seen": figures(seen), "unseen": figures(unseen)}


def main(logs: Path, /, work: Path = Path("runs/probes"), lstm_width: int = LSTM_WIDTH) -> None:
    """Every task is unseen in one of the splits, and each split has its own probe seed."""
    rollouts = read_logs(logs)
    tasks, cuts = list(dict.fromkeys(rollout.task for rollout in rollouts)), shortest(rollouts)
    rows: dict[str, list[Figures]] = defaultdict(list)
    for seed in range(SPLITS):
        unseen = [rollout for rollout in rollouts if rollout.task in tasks[seed::SPLITS]]
        learning, seen = split([item for item in rollouts if item not in unseen], EVALUATED_SHARE, seed)
        readers: dict[str, Reader] = {"timer": timer}
        for kind in PROBES:
            settings = probe_settings(kind, seed, lstm_width)
            sides = split(learning, settings.probe.held_out_share, seed)
            readers[kind.upper()] = trained_probe(work, *sides, settings)
        for name, read in readers.items():
            for side, figures in judge(read, seen, unseen, cuts).items():
                rows[f"{side} tasks, {name}"].append(figures)
    print_figures(dict(sorted(rows.items())))
    print(json.dumps(asdict(separate(rollouts)), indent=1))


if __name__ == "__main__":
    tyro.cli(main)
