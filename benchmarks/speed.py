"""Reproduce the figures of docs/performance.md. Needs the extra `dev`, a quiet machine, and no network.

    python benchmarks/speed.py [--lerobot .venv/lerobot]

On a GPU it measures the GPU's rows on one device, and ends within 8 minutes.
"""

import json
import multiprocessing
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import tyro

from fdjax.training.allocator import keep_freed_memory

Group = Literal[
    "pixels", "utilisation", "trunk", "scorer", "train", "video", "solver", "pmap", "loader", "growth"
]

ON_A_GPU = get_args(Group)[:5]
ON_A_CPU = get_args(Group)[2:]
GPU_MINUTES = 8


@dataclass(frozen=True)
class Benchmark:
    work: Path = Path("runs/speed")
    """Keeps the made-up runs and datasets, the compiled programs, and each group's last result."""
    groups: tuple[Group, ...] = ()
    """Default: those with a target on this kind of device."""
    lerobot: Path | None = None
    """An environment with LeRobot, for the group `loader`."""
    videos: tuple[Path, ...] = ()
    """LeRobot v3.0 datasets that `loader` reads besides a made-up one."""

    def result(self, group: Group) -> Path:
        return self.work / f"{group}.json"


def measure(benchmark: Benchmark, group: Group) -> None:
    """In a process of its own, so that one group's memory is free for the next."""
    keep_freed_memory()
    from peers import alone, plain_jax, reading
    from peers.lines import Setup

    groups = {
        "pixels": alone.pixels,
        "utilisation": alone.utilisation,
        "growth": alone.growth,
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
    lines = list(groups[group](Setup(benchmark.work, benchmark.lerobot, benchmark.videos)))
    benchmark.result(group).write_text(json.dumps(lines, indent=1))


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
    groups = benchmark.groups or (ON_A_GPU if gpu else ON_A_CPU)
    lines, missing = [], []
    for group in groups:
        print(f"{time.monotonic() - start:4.0f} s: {group}", file=sys.stderr)
        benchmark.result(group).unlink(missing_ok=True)
        process = context.Process(target=measure, args=(benchmark, group))
        process.start()
        process.join(max(start + 60 * GPU_MINUTES - 10 - time.monotonic(), 0) if gpu else None)
        process.kill()
        if benchmark.result(group).is_file():
            lines += json.loads(benchmark.result(group).read_text())
        else:
            missing.append(group)
    print(description)
    for kind in dict.fromkeys(line[0] for line in lines):
        print(f"\n| {kind} | Result | Items a second (quartiles), or detail |\n|---|---|---|")
        print("\n".join(f"| {' | '.join(line[1:])} |" for line in lines if line[0] == kind))
    if missing:
        print(f"\nFailed, or out of time: {' '.join(missing)}. Give them to --groups to try again.")
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Benchmark, description=__doc__)))
