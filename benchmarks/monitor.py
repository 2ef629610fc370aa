"""The live monitor's delay, its cost to the control loop and its memory. Run it on a quiet machine.

python benchmarks/monitor.py [--bundle BUNDLE]
"""

import argparse
import logging
import os
import platform
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import torch
from transformers import Dinov2Config, Dinov2Model

import fdjax
from fdjax.bench.untrained import untrained_run
from fdjax.config.loading import load_settings
from fdjax.encoders.dinov2 import TrunkShape
from fdjax.runtime import Monitor, Verdict

FPS = 30
WARM_UP = 30
SMALL = {"data.cameras": "wrist", "compute.precision": "float32"}
TINY = SMALL | {"vae.width": 8, "vae.depth": 0, "model.width": 8, "model.depth": 1, "score.solver": "euler"}


def random_bundle(folder: Path, tiny: bool) -> Path:
    """Weights do not change the time, so none are trained. The memory of views is full, as after training."""
    settings = load_settings("small", TINY if tiny else SMALL, "small")
    trunk = TrunkShape(384, 6, 1536, 0, 1e-6, settings.trunk.image_size, settings.trunk.blocks)
    if tiny:
        trunk = TrunkShape(8, 1, 8, 0, 1e-6, 28, (1,))
    run = untrained_run(folder / "run", settings, trunk, demonstration_ticks=30 if tiny else 1400)
    return fdjax.export_bundle(run.folder, folder / "bundle").folder


def control_loop(monitor: Monitor, height: int, width: int) -> Callable[[], Verdict]:
    """Each call is one step of a 30 Hz loop."""
    random, body, steps = np.random.default_rng(0), monitor.manifest.robot, count()
    images = random.integers(0, 256, (7, height, width, 3), np.uint8)
    waves = np.sin(np.linspace(0, 2 * np.pi, 90, endpoint=False))[:, None]
    states = body.state_mean + waves * body.state_scale / 2
    actions = body.origins(states)
    monitor.reset()

    def step() -> Verdict:
        index = next(steps)
        frames = dict.fromkeys(monitor.manifest.cameras, images[index % len(images)])
        verdict = monitor.observe(frames, states[index % len(states)], time=index / FPS)
        monitor.act(actions[(index + 1) % len(states)])
        if verdict.fault:
            raise SystemExit(verdict.reason)
        return verdict

    return step


def reference_trunk(monitor: Monitor, blocks: int) -> Callable[[], object]:
    """As the hub's checkpoints are configured, on an image that is already resized and normalised."""
    shape = monitor.manifest.camera_model.architecture
    assert shape.trunk is not None, "This bundle has no trunk to compare with."
    width = shape.features[-1] // len(shape.trunk.config["blocks"])
    config = Dinov2Config(
        hidden_size=width,
        num_attention_heads=shape.trunk.config["heads"],
        num_hidden_layers=blocks,
        image_size=518,
    )
    model = torch.inference_mode()(Dinov2Model(config).eval())
    pixels = torch.randn(len(monitor.manifest.cameras), 3, shape.trunk.image_size, shape.trunk.image_size)
    return lambda: model(pixels)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def delay(monitor: Monitor, scores: int) -> None:
    """In alternating rounds, so that a change in the machine's load falls on both sides."""
    assert monitor.manifest.camera_model.architecture.trunk is not None
    used = max(monitor.manifest.camera_model.architecture.trunk.config["blocks"])
    trunks = {blocks: reference_trunk(monitor, blocks) for blocks in sorted({used, 12})}
    step, ours = control_loop(monitor, 480, 640), []
    theirs: dict[int, list[float]] = {blocks: [] for blocks in trunks}
    while len(ours) < scores + WARM_UP:
        for _ in range(10 * FPS):
            start = time.perf_counter()
            if step().fresh:
                ours.append(1000 * (time.perf_counter() - start))
        for blocks, trunk in trunks.items():
            theirs[blocks] += [milliseconds(trunk) for _ in range(25)][5:]
    median, worst = np.percentile(ours[WARM_UP:], [50, 99])
    print(f"Frame (640x480) to verdict: median {median:.1f} ms, 99th percentile {worst:.1f} ms")
    for blocks, times in theirs.items():
        usual = np.median(times)
        print(f"Trunk in transformers, {blocks} blocks: median {usual:.1f} ms; ratio {worst / usual:.2f}")
    rate = 1000 / np.mean(ours[WARM_UP:])
    print(f"Rate: {rate:.0f} scores a second, {rate / monitor.manifest.rate:.1f} times the model's rate")


def loop_cost(monitor: Monitor, seconds: float) -> None:
    step, start, costs = control_loop(monitor, 480, 640), time.perf_counter(), []
    for index in range(round(seconds * FPS)):
        time.sleep(max(start + index / FPS - time.perf_counter(), 0))
        costs.append(milliseconds(step))
    for name, cost in (("mean", np.mean(costs)), ("99th percentile", np.percentile(costs, 99))):
        print(f"Threaded observe and act, {name}: {cost:.2f} ms, {cost * FPS / 1000:.1%} of a {FPS} Hz tick")


def memory(monitor: Monitor, steps: int) -> None:
    step, sizes = control_loop(monitor, 48, 64), []
    for _ in range(10):
        for _ in range(steps // 10):
            step()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    print(
        f"Memory, tiny network, step {steps // 10} to {steps} of one episode: {sizes[-1] - sizes[0]:+.2f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, help="default: the small preset with random weights")
    parser.add_argument("--scores", type=int, default=1000, help="how many to time")
    parser.add_argument("--seconds", type=float, default=30, help="of the threaded loop")
    parser.add_argument("--steps", type=int, default=100_000, help="of the memory check")
    given = parser.parse_args()
    logging.getLogger("fdjax_runtime").setLevel(logging.ERROR)
    print(f"{platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bundle = given.bundle or random_bundle(folder / "small", tiny=False)

        def load(bundle: Path, threaded: bool = False) -> Monitor:
            monitor = Monitor.load(
                bundle, threaded=threaded, log_only=True, check_views=False, records=folder
            )
            # Made-up frames would alarm at every step.
            monitor.calibration = None
            return monitor

        with load(bundle) as monitor:
            delay(monitor, given.scores)
        with load(bundle, threaded=True) as monitor:
            loop_cost(monitor, given.seconds)
        with load(random_bundle(folder / "tiny", tiny=True)) as monitor:
            memory(monitor, given.steps)


if __name__ == "__main__":
    main()
