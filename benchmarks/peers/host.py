"""Whether the host could keep accelerators busy. Stand-ins that cost no arithmetic take their place."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from unittest.mock import patch

import numpy as np

from fdjax.bench.made_up import FPS, random_dataset
from fdjax.bench.timing import race
from fdjax.data.dataset import Dataset
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.runs.decoding import CameraFrames, Decoder, Order, Wanted
from fdjax.scoring.evidence import Embedded
from peers.lines import Line, Setup, rate

BATCH, DISPATCHES = 4096, 50
DECODERS, FRAME_SECONDS, FRAMES = 14, 1 / 167, 9600


def feed(setup: Setup) -> Iterator[Line]:
    """`base`'s latents, for a step that takes no time."""
    for episodes, resident_gb, fits in ((50, 8, "fit"), (1000, 0.5, "take turns")):
        rig = setup.rig("base", BATCH, train_resident_gb=resident_gb, cluster_steps_per_dispatch=8)
        loads = rig.train_loads(episodes)
        timing = race({"feed": lambda loads=loads: sum(1 for _ in islice(loads, DISPATCHES))}, 4)["feed"]
        title = f"Training feed of `base`, batch {BATCH:,}, {episodes:,} episodes that {fits}"
        yield Line("fdjax alone", title, f"{rate(DISPATCHES * 8 * BATCH, timing)} windows/s", "")
    rig = setup.rig("base", 256)
    solver, trajectory = rig.batch_scorer.solver, rig.trajectory

    def cut() -> object:
        return [solver.ring.find(each.frames) for each in solver.cuts(Embedded(trajectory))]

    windows = rate(len(trajectory.states) - rig.run.first_scored, race({"cut": cut}, 2)["cut"])
    yield Line(
        "fdjax alone", "Scoring feed of `base` from cached latents, batch 256", f"{windows} windows/s", ""
    )


def decoders(setup: Setup) -> Iterator[Line]:
    """Each sleeps for as long as a core takes over a frame. The videos are real, and give the keyframes."""
    rig = setup.rig("base", 128, augment_relit_copies=0)
    image = np.zeros((224, 224, 3), np.uint8)

    def frames(_: Decoder, __: CameraFrames, start: int, stop: int) -> Iterator[np.ndarray]:
        for _ in range(start, stop):
            time.sleep(FRAME_SECONDS)
            yield image

    def decode(episode: Episode) -> int:
        own = CameraFrames.of(episode, "wrist", tick_rows(episode, rig.run.settings.model))
        orders = (Order(None, [Wanted(own, len(own.rows))]) for _ in range(FRAMES // len(own.rows)))
        return sum(1 for _ in rig.encoder.decoder.batches(orders, 128))

    works = {}
    for seconds in (60, 16):
        folder = setup.work / f"lasting-{seconds}"
        folder = folder if folder.is_dir() else random_dataset(folder, ["wrist"], 1, seconds * FPS)
        works[f"{seconds} s"] = partial(decode, Dataset(folder, rig.run.settings.data).episodes()[0])
    with patch.object(Decoder, "frames", frames), patch("fdjax.runs.decoding.host_threads", lambda: DECODERS):
        timings = race(works, 0)
    title = f"Decoding episodes of 60 s against those of 16 s, {DECODERS} simulated decoders"
    detail = "; ".join(f"{name} {rate(FRAMES, timing)}" for name, timing in timings.items())
    yield Line("fdjax alone", title, f"{timings['16 s'].median / timings['60 s'].median:.2f}x", detail)
