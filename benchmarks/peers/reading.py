"""Reading rows and decoding whole RGB frames at 10 Hz, against LeRobot's loader on the same files."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fdjax.bench.made_up import FPS, random_dataset
from fdjax.bench.timing import race
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.storage.threads import cores, mapped
from peers.lines import Line, Setup, versus

SECONDS = 8
SETTINGS = Settings()


def recording(setup: Setup) -> Path:
    """Four episodes of ten seconds."""
    path = setup.work / "made-up"
    return path if path.is_dir() else random_dataset(path, ["wrist"], 4, 10 * FPS)


def read(episode: Episode) -> int:
    rows = tick_rows(episode, SETTINGS.model)
    episode.rows()
    return sum(1 for camera in episode.dataset.cameras for _ in episode.images(camera, rows))


def loader(setup: Setup) -> Iterator[Line]:
    if setup.lerobot is None:
        raise SystemExit("Give --lerobot the folder of an environment with LeRobot.")
    for root in (recording(setup), *setup.videos):
        yield compared(root, setup.lerobot)


def compared(root: Path, lerobot: Path) -> Line:
    dataset = Dataset(root, SETTINGS.data)
    episodes, wanted, first = dataset.episodes(), [], 0
    for episode in episodes:
        wanted += [first + row for row in tick_rows(episode, SETTINGS.model)]
        first += episode.meta.length
    command = [
        lerobot / "bin/python",
        Path(__file__).with_name("lerobot_loader.py"),
        root,
        ",".join(map(str, wanted)),
    ]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=offline
    ) as peer:

        def theirs(workers: int) -> str:
            print(workers, file=peer.stdin, flush=True)
            count, _, backend = peer.stdout.readline().strip().partition(" ")
            if count != str(len(wanted)):
                raise SystemExit(f"LeRobot could not load {root}. It reads v3.0 datasets only.")
            return backend

        backend = theirs(0)
        works = {"fdjax": lambda: sum(mapped(read, episodes, cores()))}
        works |= {f"{backend} with {workers} workers": partial(theirs, workers) for workers in (0, cores())}
        timings = race(works, SECONDS)
    title = f"Reading {root.name} ({dataset.info.fps:g} fps) against LeRobot's loader"
    return versus("Like for like", title, timings, len(wanted) * len(dataset.cameras))
