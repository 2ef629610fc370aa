"""Whole commands, from start to exit, beside an earlier release. Run it on a quiet machine.

    python benchmarks/commands.py SCENE --earlier FOLDER

A scene is a folder with the datasets `demos`, `calibration` and `test`, and `test_labels.csv`. FOLDER is a
checkout of the earlier release, which runs in this environment. The two take turns at every command.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro


@dataclass(frozen=True)
class Benchmark:
    scene: tyro.conf.Positional[Path]
    earlier: Path


class Release:
    def __init__(self, checkout: Path, work: Path) -> None:
        self.work = work
        (work / "code").mkdir(parents=True)
        for name, source in (("fdjax", "fdjax"), ("fdjax_configs", "configs")):
            (work / "code" / name).symlink_to(checkout.resolve() / source)

    def cost(self, *arguments: object) -> tuple[float, float]:
        """Seconds, and the peak of memory in GB."""
        environment = {"PYTHONPATH": str(self.work / "code"), "FDJAX_CACHE": str(self.work / "cache")}
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "fdjax", *map(str, arguments)],
            cwd=self.work,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"fdjax {arguments[0]} failed.")
        return time.perf_counter() - start, usage.ru_maxrss / 1e6

    def forget(self, *folders: str) -> None:
        for name in folders:
            shutil.rmtree(self.work / name, ignore_errors=True)


def main(benchmark: Benchmark) -> None:
    scene = benchmark.scene.resolve()
    calibrate = ["calibrate", "run", scene / "calibration", "--all-successful"]
    score = ["score", "run", scene / "test", "--out", "scores.parquet"]
    evaluate = ["evaluate", "run", scene / "test", "--labels", scene / "test_labels.csv", "--out", "report"]
    rows = [
        ("`train` from an empty cache", [["train", scene / "demos", "--out", "run"]], ()),
        ("`calibrate` on unseen video", [calibrate], ()),
        ("`score` of unseen video", [score], ()),
        (
            "`calibrate`, `score` and `evaluate` on cached latents",
            [calibrate, score, evaluate],
            ("cache/evidence",),
        ),
        ("The same three again", [calibrate, score, evaluate], ()),
    ]
    print(
        "| Command | Now | Earlier | Times as fast | Peak memory now | Earlier |\n|---|---|---|---|---|---|"
    )
    with TemporaryDirectory() as work:
        releases = [
            Release(Path(__file__).parents[1], Path(work, "now")),
            Release(benchmark.earlier, Path(work, "then")),
        ]
        for title, commands, forgotten in rows:
            releases[0].forget(*forgotten)
            costs = [[release.cost(*command) for release in releases] for command in commands]
            now, then = (sum(pair[side][0] for pair in costs) for side in (0, 1))
            peaks = " | ".join(f"{max(pair[side][1] for pair in costs):.2f} GB" for side in (0, 1))
            print(f"| {title} | {now:.1f} s | {then:.1f} s | {then / now:.2f} | {peaks} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Benchmark, description=__doc__))
