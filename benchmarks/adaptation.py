"""What `train --init` gains over ten demonstrations alone, on two simulated rigs. Needs the extra `sim`.

    python benchmarks/adaptation.py --work runs/benchmark

A rig is the simulated SO-101 with its own camera mount, colours, joint offsets and units. Five make the
collection; the two others share no episode with it. Whatever is in --work already is not made again.
"""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from detection import Benchmark, cell, measured
from PIL import Image

import fdjax
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import own_label
from fdjax.data.writing.lerobot import write_dataset
from fdjax.sim import Suite

SIDE = 128
TESTED = "0:100"


@dataclass(frozen=True)
class Rig:
    name: str
    suite: Suite
    demonstrations: str
    camera: str
    roll: float
    """Of the camera, in degrees."""
    zoom: float
    unit: float
    """One degree, in the rig's own unit."""

    def record(self, source: Path, episodes: str, out: Path) -> Path:
        if out.is_dir():
            return out
        dataset, random = Dataset(source, DataSettings()), np.random.default_rng(list(self.name.encode()))
        offsets, tint = random.uniform(-25, 25, len(dataset.state_names)), random.uniform(0.8, 1, 3)
        joints = dataset.state_names
        with write_dataset(out, fps=10, joints=joints, robot_type="so101_follower", crf=20) as writer:
            for episode in dataset.episodes(episodes):
                rows, label = episode.rows(), own_label(episode)
                assert label is not None
                frames = episode.images("wrist", range(episode.meta.length))
                writer.add(
                    episode.meta.task,
                    (rows.states + offsets) * self.unit,
                    (rows.actions + offsets) * self.unit,
                    {f"observation.images.{self.camera}": (self._seen(frame, tint) for frame in frames)},
                    label,
                )
        return out

    def _seen(self, frame: np.ndarray, tint: np.ndarray) -> np.ndarray:
        margin = len(frame) * (1 - 1 / self.zoom) / 2
        box = (margin, margin, len(frame) - margin, len(frame) - margin)
        turned = Image.fromarray(frame).rotate(self.roll, Image.Resampling.BILINEAR)
        return (np.asarray(turned.resize((SIDE, SIDE), box=box)) * tint).astype(np.uint8)


COLLECTION = (
    Rig("ada/place", "staged", "0:20", "wrist", 0, 1.0, 1),
    Rig("ben/place", "staged", "20:40", "handeye", 10, 1.2, 1),
    Rig("cho/place", "staged", "40:60", "gripper", -8, 1.15, math.pi / 180),
    Rig("dev/place", "deployment", "10:25", "wrist", -12, 1.2, 100 / 180),
    Rig("eli/place", "deployment", "25:40", "wrist_cam", 4, 1.1, 1),
)
NEW = (
    Rig("tidy", "staged", "70:80", "wrist", -5, 1.12, 100 / 180),
    Rig("messy", "deployment", "0:10", "handeye", 7, 1.16, 1),
)


def main(benchmark: Benchmark) -> None:
    work = benchmark.work / "rigs"
    for rig in COLLECTION:
        rig.record(benchmark.dataset(rig.suite, "demos"), rig.demonstrations, work / "collection" / rig.name)
    base = fdjax.train(work / "collection", work / "base", config="small").folder
    # As short as the adaptation, in case the usual schedule is too long for ten demonstrations.
    ways = {"alone": {}, "alone-400": {"overrides": {"train.steps": 400}}, "adapted": {"init": base}}
    forms = {"detection_rate": ".1%", "false_alarm_rate": ".1%", "auroc": ".3f"}

    def result(rig: Rig, name: str, how: dict[str, Any]) -> Any:
        demos = rig.record(
            benchmark.dataset(rig.suite, "demos"), rig.demonstrations, work / f"{rig.name}-demos"
        )
        source = benchmark.dataset(rig.suite, benchmark.split)
        rollouts = rig.record(source, TESTED, work / f"{rig.name}-{benchmark.split}")
        run = fdjax.train(demos, work / name, config="small", **how)
        return measured(run, rollouts)

    print("| Rig | Trained | Reading | Detected | False alarms | AUROC |\n|---|---|---|---|---|---|")
    for rig in NEW:
        for title, how in ways.items():
            name = f"{rig.name}-{title}"
            results = benchmark.remembered(name, partial(result, rig, name, how))
            for reading in ("score", "transport channel"):
                cells = " | ".join(cell(results[reading][key], form) for key, form in forms.items())
                print(f"| {rig.name} | {title} | {reading} | {cells} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Benchmark, description=__doc__))
