"""Write benchmark suites from Meta-World and gym-hil as LeRobot datasets. See docs/simulator.md.

python benchmarks/suites/generate.py OUT [--suites NAME...]
"""

import argparse
import os
import sys
import time
from contextlib import closing
from pathlib import Path

if sys.platform == "linux":
    # MuJoCo reads this on import, and gym-hil opens a renderer of its own.
    os.environ.setdefault("MUJOCO_GL", "egl")

from camera import Camera
from catalog import SUITES, Suite
from episodes import demos, tests
from world import FPS

from fdjax.data.writing.lerobot import write_dataset
from fdjax.errors import UserError

SPLITS = {"demos": demos, "test": tests}
ACTIONS = ("delta_x", "delta_y", "delta_z", "grip")


def write_split(suite: Suite, split: str, out: Path) -> None:
    began, drawing, frames = time.process_time(), 0.0, 0
    world = suite.world()
    with (
        closing(Camera(world)) as camera,
        write_dataset(
            out, fps=FPS, joints=world.state_names, robot_type=world.robot_type, crf=23, actions=ACTIONS
        ) as writer,
    ):
        for rollout, label in SPLITS[split](suite, world):
            before = time.process_time()
            video = [camera.render(qpos) for qpos in rollout.qpos]
            drawing += time.process_time() - before
            frames += len(video)
            writer.add(
                suite.task, rollout.states, rollout.actions, {"observation.images.wrist": video}, label
            )
    print(
        f"{out} ({suite.role}): {frames} frames in {time.process_time() - began:.0f} s of CPU time, "
        f"{1000 * drawing / frames:.1f} ms to render each",
        flush=True,
    )


def main() -> None:
    suites = {suite.name: suite for suite in SUITES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suites", nargs="+", choices=suites, default=list(suites))
    arguments = parser.parse_args()
    for name in arguments.suites:
        for split in SPLITS:
            out = arguments.out / name / split
            if (out / "meta" / "info.json").exists():
                print(f"{out} is already finished")
            else:
                write_split(suites[name], split, out)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
