"""Record the simulated episodes that `fdjax demo` uses, into fdjax/sample. Needs the extra `sim`.

The videos stay in git's history for good, so run this only when the simulator has changed.
"""

import shutil
from pathlib import Path

from fdjax.sim import generate

SAMPLE = Path(__file__).resolve().parents[1] / "fdjax" / "sample"
LIMIT_BYTES = 12_000_000
# Another seed than the benchmark's, so that the demo shows none of its episodes.
SEED = 1


def main() -> None:
    for name, split, successes, failures in (("demos", "demos", 40, 0), ("rollouts", "dev", 44, 22)):
        shutil.rmtree(SAMPLE / name, ignore_errors=True)
        generate(
            SAMPLE / name,
            suite="deployment",
            split=split,
            successes=successes,
            failures=failures,
            cameras=["wrist"],
            size=160,
            crf=38,
            seed=SEED,
        )
    size = sum(path.stat().st_size for path in SAMPLE.rglob("*") if path.is_file())
    if size > LIMIT_BYTES:
        raise SystemExit(f"The sample has {size} bytes, over the limit of {LIMIT_BYTES}. Raise crf.")
    print(f"{SAMPLE} holds {size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
