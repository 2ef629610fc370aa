"""Reproduce the figures of docs/performance.md. Needs the extra `dev`, a quiet machine, and no network.

    python benchmarks/speed.py [--lerobot .venv/lerobot]

On a GPU, as `make gpu`, it measures the GPU's rows on one device and ends within 8 minutes. The rows are kept
in report.md as they come.
"""

import json
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import psutil
import tyro

from fdjax.storage.files import write_text
from fdjax.training.allocator import keep_freed_memory

Group = Literal[
    *("tests", "precision", "training", "pixels"),
    *("trunk", "scorer", "train"),
    *("video", "solver", "pmap", "loader", "growth", "feed", "decoders"),
]

ON_A_GPU = get_args(Group)[:7]
ON_A_CPU = get_args(Group)[4:]
GPU_SECONDS = 8 * 60 - 10


@dataclass(frozen=True)
class Benchmark:
    work: Path = Path("runs/speed")
    """Keeps the made-up runs and datasets, the compiled programs, and each group's last result."""
    groups: tuple[Group, ...] = ()
    """Default: those for this kind of device."""
    lerobot: Path | None = None
    """An environment with LeRobot, for the group `loader`."""
    videos: tuple[Path, ...] = ()
    """LeRobot v3.0 datasets that `loader` reads besides a made-up one."""
    needs_gpu: bool = False
    """Refuse to run on a CPU."""

    def result(self, group: Group) -> Path:
        return self.work / f"{group}.json"


def measure(benchmark: Benchmark, group: Group) -> None:
    """In a process of its own, so that one group's memory is free for the next."""
    keep_freed_memory()
    from peers import device, growth, host, plain_jax, reading
    from peers.lines import Setup

    groups = {
        "tests": device.tests,
        "precision": device.precision,
        "training": device.training,
        "pixels": device.pixels,
        "growth": growth.growth,
        "feed": host.feed,
        "decoders": host.decoders,
        "solver": plain_jax.solver,
        "pmap": plain_jax.pmap,
        "loader": reading.loader,
    }
    if group not in groups:
        from peers import pytorch

        groups = {
            "trunk": pytorch.trunk,
            "scorer": pytorch.scorer,
            "train": pytorch.train_step,
            "video": pytorch.video_to_alarm,
        }
    lines = []
    for line in groups[group](Setup(benchmark.work, benchmark.lerobot, benchmark.videos)):
        lines.append(line)
        write_text(benchmark.result(group), json.dumps(lines, indent=1))


def hardware() -> tuple[bool, str]:
    import jax

    from fdjax.bench.measure import device_name
    from fdjax.cluster.devices import default_precision
    from fdjax.storage.threads import cores
    from fdjax.training.flops import matrix_rate

    rate = f"{matrix_rate(default_precision()) / 1e9:,.0f} GFLOP/s in {default_precision()}"
    return jax.default_backend() == "gpu", f"{device_name()}, {cores()} cores, jax {jax.__version__}, {rate}."


def main(benchmark: Benchmark) -> int:
    start, context = time.monotonic(), multiprocessing.get_context("spawn")
    benchmark.work.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"
    # JAX and PyTorch share one GPU.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(benchmark.work.resolve() / "compiled"))
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(benchmark.work.resolve() / "inductor"))
    with context.Pool(1) as pool:
        gpu, description = pool.apply(hardware)
    if benchmark.needs_gpu and not gpu:
        raise SystemExit("JAX sees no GPU. Install the extra `cuda`.")
    groups = benchmark.groups or (ON_A_GPU if gpu else ON_A_CPU)
    lines, missing = [], []
    for place, group in enumerate(groups):
        print(f"{time.monotonic() - start:4.0f} s: {group}", file=sys.stderr)
        benchmark.result(group).unlink(missing_ok=True)
        process = context.Process(target=measure, args=(benchmark, group))
        process.start()
        # No group may take more than twice its share of what is left.
        left = max(start + GPU_SECONDS - time.monotonic(), 0)
        process.join(left * min(2 / (len(groups) - place), 1) if gpu else None)
        if process.exitcode != 0:
            missing.append(group)
            kill(process.pid)
        if benchmark.result(group).is_file():
            lines += json.loads(benchmark.result(group).read_text())
        write_text(benchmark.work / "report.md", report(description, lines, missing))
    print(report(description, lines, missing))
    return int(bool(missing) or any(line[2] == "FAILED" for line in lines))


def kill(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for each in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
            each.kill()


def report(description: str, lines: list[list[str]], missing: list[Group]) -> str:
    parts = [description]
    for kind in dict.fromkeys(line[0] for line in lines):
        parts.append(f"\n| {kind} | Result | Items a second (quartiles), or detail |\n|---|---|---|")
        parts += [f"| {' | '.join(line[1:])} |" for line in lines if line[0] == kind]
    if missing:
        parts.append(f"\nFailed, or out of time: {' '.join(missing)}. Give them to --groups to try again.")
    return "\n".join(parts)


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Benchmark, description=__doc__)))
