"""Growth with the dataset, and the wait for data."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tensorboardX.proto.event_pb2 import Event

from fdjax.bench.made_up import random_dataset
from peers.lines import Line, Setup

EPISODES, TICKS = 40, 50
TRAINING = ["--config", "small", "--data.features", "patches", "--steps", "100", "--vae_train.steps", "50"]


def growth(setup: Setup) -> Iterator[Line]:
    """Whole commands from an empty cache. Stored features stand in for the trunk, whose work is per frame."""
    costs = {}
    # The first round leaves the compiled programs for the two that count.
    for count in (EPISODES, EPISODES, 10 * EPISODES):
        dataset, run = featured(setup.work / f"episodes-{count}", count), setup.work / f"run-{count}"
        shutil.rmtree(run, ignore_errors=True)
        costs["train", count] = cost("train", dataset, "--out", run, *TRAINING)
        costs["score", count] = cost("score", run, dataset, "--out", run / "scores.parquet")
    for command in ("train", "score"):
        (seconds, memory), (more_seconds, more_memory) = (costs[command, n * EPISODES] for n in (1, 10))
        yield Line(
            "fdjax alone",
            f"`fdjax {command}` on {10 * EPISODES} episodes, against {EPISODES}",
            f"{more_seconds / seconds:.1f}x the CPU time, {more_memory / memory:.2f}x the memory",
            f"{more_seconds:.0f} s and {more_memory:.2f} GB, against {seconds:.0f} s and {memory:.2f} GB",
        )
    shares = list(logged(run / "logs/detector", "data_wait_share"))
    yield Line(
        "fdjax alone",
        "Time that `small`'s train step waits for its feed",
        f"{np.mean(shares):.2%}",
        f"at worst {max(shares):.2%} over 25 steps",
    )


def logged(folder: Path, name: str) -> Iterator[float]:
    """A TensorBoard record is its length in 8 bytes, a checksum of 4, the event, and another checksum."""
    data = next(folder.glob("events.*")).read_bytes()
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        yield from (value.simple_value for value in event.summary.value if value.tag == name)


def featured(path: Path, episodes: int) -> Path:
    if not path.is_dir():
        random, folder = (
            np.random.default_rng(0),
            random_dataset(path, [], episodes, TICKS, 10) / "features/patches",
        )
        folder.mkdir(parents=True)
        for index in range(episodes):
            np.save(
                folder / f"episode_{index:06d}.npy", random.standard_normal((TICKS, 8, 8, 32), np.float32)
            )
    return path


def cost(*arguments: object) -> tuple[float, float]:
    """CPU seconds, and the peak of memory in GB."""
    with TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "fdjax", *map(str, arguments)]
        process = subprocess.Popen(
            command, env=os.environ | {"FDJAX_CACHE": cache}, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"fdjax {arguments[0]} failed.")
        seconds = usage.ru_utime + usage.ru_stime
        return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
