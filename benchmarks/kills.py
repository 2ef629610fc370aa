"""Kill `fdjax train` at random moments, resume it, and compare every file with an unbroken run's.

python benchmarks/kills.py [--kills 20] [--seed 0]

Each kill has a new run and an empty cache. The phases take turns, since a moment drawn from the whole run
would seldom meet a save; within its phase, the moment is random.
"""

import argparse
import itertools
import random
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/training"))
import toy
from killing import Trial

PHASES = (
    "saving",
    "embedding",
    "training the detector",
    "sampling features",
    "saving",
    "training the VAE",
    "finishing",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chance, landed, identical = random.Random(given.seed), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dataset = toy.write(folder / "demos", [toy.episode(seed) for seed in range(24)])
        new_trial = partial(Trial, folder / "trial", dataset, toy.write_trunk(folder), folder / "compiled")
        unbroken = new_trial()
        seconds, expected = unbroken.train(), unbroken.result()
        for aim in itertools.cycle(PHASES):
            if landed.total() == given.kills:
                break
            trial, after = new_trial(), chance.uniform(0, seconds[aim])
            spent = trial.train(aim, after)
            if (phase := trial.phase()) == "done":
                # Too late: the phases were shorter this time.
                seconds = spent
                continue
            trial.train()
            result = trial.result()
            differing = sorted(name for name in expected | result if expected.get(name) != result.get(name))
            landed[phase] += 1
            identical += not differing
            print(f"{phase}, {after:.2f} s into {aim}: {', '.join(differing) or 'identical'}", flush=True)
    print(f"\n{identical} of {given.kills} runs ended identical in all {len(expected)} files. The kills met:")
    print(", ".join(f"{phase} {count}" for phase, count in landed.most_common()))
    return int(identical != given.kills)


if __name__ == "__main__":
    sys.exit(main())
