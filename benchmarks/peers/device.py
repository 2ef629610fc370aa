"""What an accelerator is checked for and timed at, with no peer. A CPU rehearses it with `small`."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from fdjax.bench.timing import elapsed, race
from fdjax.scoring.evidence import Embedded
from fdjax.training.flops import matrix_rate
from peers.lines import Line, Setup, rate

GPU = jax.default_backend() == "gpu"
PRESET, BATCH, STEPS = ("base", 256, 320) if GPU else ("small", 16, 16)
TESTS = ("networks/test_attention.py", "flow", "training/test_kernels.py", "training/test_window_feed.py")


def tests(_: Setup) -> Iterator[Line]:
    environment = {"FDJAX_TEST_PLATFORM": "cuda" if GPU else "cpu", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(f"tests/{name}" for name in TESTS)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
    print(done.stdout, file=sys.stderr)
    summary = done.stdout.strip().rpartition("\n")[2]
    yield Line("fdjax alone", "The kernels' tests", "FAILED" if done.returncode else "passed", summary)


def precision(setup: Setup) -> Iterator[Line]:
    rigs = [setup.rig(PRESET, BATCH, compute_precision=name) for name in ("bfloat16", "float32")]
    frames, trajectory = rigs[0].frames, rigs[0].trajectory
    solvers = [rig.batch_scorer.solver for rig in rigs]
    for name, (rounded, exact) in {
        "latents": [rig.encoder.encode(frames) for rig in rigs],
        "surprise": [each.solve_cuts(each.cuts(Embedded(trajectory))).surprise for each in solvers],
    }.items():
        error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
        yield Line("fdjax alone", f"`{PRESET}` {name}, bfloat16 against float32", f"{error:.2%} apart", "")


def pixels(setup: Setup) -> Iterator[Line]:
    work = setup.rig(PRESET, BATCH).pixels
    frames = rate(work.items, race({"pixels": work.call}, 5)["pixels"])
    yield Line(
        "fdjax alone", f"`{PRESET}` from decoded pixels to score, batch {BATCH}", f"{frames} frames/s", ""
    )


def training(setup: Setup) -> Iterator[Line]:
    """With the feed. The profile is of the last dispatch."""
    rig = setup.rig(PRESET, BATCH)
    work = rig.train
    dispatches = STEPS * rig.size // work.items
    elapsed(work.call)
    start = time.perf_counter()
    for _ in range(dispatches):
        state = jax.block_until_ready(work.call())
    seconds = (time.perf_counter() - start) / dispatches
    best = matrix_rate(rig.run.settings.compute.dtype) * rig.mesh.size
    detail = (
        f"{work.items / seconds:,.0f} windows/s; loss {float(state.loss):.3g}; of {best / 1e12:.3g} TFLOP/s"
    )
    share = f"{work.flops / seconds / best:.0%} of the matrix rate"
    yield Line("fdjax alone", f"`{PRESET}` training, {STEPS} steps at batch {BATCH}", share, detail)
    with jax.profiler.trace(setup.work / "profile", create_perfetto_trace=True):
        elapsed(work.call)
    yield Line("fdjax alone", "Its profile", "written", str(setup.work / "profile"))
