"""How long `fdjax train` takes to start on a large collection from a warm cache, and in how much memory.

    python benchmarks/scale.py --work runs/scale

The collection's metadata is whole, but its videos are empty and the cache is filled with made-up latents, of
their real size, in sparse files. The command that is measured is the unchanged one, in a process of its own.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tyro

import fdjax
from fdjax.data.episodes import Episode
from fdjax.nn.weights import initialised
from fdjax.stages.embedding import Attempted, Embedding
from fdjax.stages.survey import Demonstration
from fdjax.stages.vae_stage import VaeStage
from fdjax.storage.files import digest

FPS, JOINTS = 30, [f"joint_{number}.pos" for number in range(6)]
CAMERA = "observation.images.wrist"


def write_dataset(root: Path, episodes: int, random: np.random.Generator) -> None:
    """LeRobot v3.0, with episodes of about 16 s, as in community_curated_v0."""
    lengths = random.integers(300, 650, episodes)
    starts = np.cumsum(lengths) - lengths
    path = np.cumsum(random.normal(0, 0.5, (lengths.sum() + 1, 6)), axis=0, dtype=np.float32)
    vector = {"dtype": "float32", "shape": [6], "names": JOINTS}
    info = {
        "codebase_version": "v3.0",
        "fps": FPS,
        "data_path": "data/{chunk_index}-{file_index}.parquet",
        "video_path": "videos/{video_key}-{chunk_index}-{file_index}.mp4",
        "features": {
            "action": vector,
            "observation.state": vector,
            CAMERA: {"dtype": "video", "shape": [480, 640, 3]},
        },
    }
    rows = {
        "action": pa.FixedSizeListArray.from_arrays(path[1:].ravel(), 6),
        "observation.state": pa.FixedSizeListArray.from_arrays(path[:-1].ravel(), 6),
        "episode_index": np.repeat(np.arange(episodes), lengths),
    }
    files = (
        "data/chunk_index",
        "data/file_index",
        f"videos/{CAMERA}/chunk_index",
        f"videos/{CAMERA}/file_index",
    )
    table = dict.fromkeys(files, np.zeros(episodes, int)) | {
        "episode_index": np.arange(episodes),
        "tasks": [["pick"]] * episodes,
        "length": lengths,
        f"videos/{CAMERA}/from_timestamp": starts / FPS,
        f"videos/{CAMERA}/to_timestamp": (starts + lengths) / FPS,
    }
    for folder in ("data", "videos", "meta/episodes/chunk-000"):
        (root / folder).mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
    pq.write_table(pa.table(table), root / "meta/episodes/chunk-000/file-000.parquet")
    pq.write_table(pa.table(rows), root / "data/0-0.parquet", use_dictionary=False)
    (root / f"videos/{CAMERA}-0-0.mp4").touch()


def store_zeros(embedding: Embedding, items: list[Demonstration]) -> Iterator[Attempted]:
    window = embedding.run.record.window
    latents = (window.rows, window.columns, window.channels)
    for item in items:
        keys = map(embedding.encoder.key, embedding.camera_frames(item))
        entries = [(embedding.encoder.cache, key, latents) for key in keys]
        entries.append((embedding.motions, embedding.motion_key(item), (window.action_features + 12,)))
        for cache, key, shape in entries:
            with cache.writing(key) as path:
                np.lib.format.open_memmap(path, "w+", np.float32, (len(item.rows), *shape))
        yield item, None


def warm_up(work: Path) -> None:
    made_up = (
        mock.patch.object(Episode, "content", lambda episode, _: str(episode)),
        mock.patch.object(Episode, "fingerprint", lambda episode, _: digest(str(episode))),
        mock.patch.object(VaeStage, "_train", lambda stage: initialised(stage._run.build_vae, 0)),
        mock.patch.object(Embedding, "_store", store_zeros),
        mock.patch("os.fsync", int),
    )
    with ExitStack() as stack:
        for patch in made_up:
            stack.enter_context(patch)
        fdjax.train(work / "collection", work / "warm", config="small", overrides={"train.steps": 1})


def main(work: Path = Path("runs/scale"), datasets: int = 1000, episodes: int = 50, steps: int = 100) -> None:
    os.environ["FDJAX_CACHE"] = str(work / "cache")
    for number in range(datasets):
        root = work / "collection" / f"user-{number // 4}" / f"dataset-{number % 4}"
        if not root.is_dir():
            write_dataset(root, episodes, np.random.default_rng(number))
    if not (work / "warm/detector.safetensors").is_file():
        warm_up(work)
    for count in (1, steps):
        shutil.rmtree(work / "run", ignore_errors=True)
        arguments = ["train", work / "collection", "--out", work / "run", "--config", "small"]
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "fdjax", *arguments, "--steps", str(count)], check=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"--steps {count}: the whole command took {time.monotonic() - began:.0f} s and {peak:.2f} GB.")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
