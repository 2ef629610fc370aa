"""A split of a suite, written as a LeRobot dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from fdjax.data.writer import write_dataset
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.sim.choices import Camera, Split, Suite, Task
from fdjax.sim.state import JOINTS

_CAMERA_PREFIX = "observation.images."


def generate(
    out: str | Path,
    *,
    suite: Suite = "staged",
    split: Split = "demos",
    task: Task = "place",
    successes: int | None = None,
    failures: int | None = None,
    cameras: Sequence[str] = ("wrist", "fixed"),
    fps: int = 10,
    size: int = 224,
    seed: int = 0,
    crf: int = 30,
) -> Path:
    """Simulate labelled SO-101 episodes into the new or empty folder `out`, and return its path.

    Args:
        out: The dataset's folder.
        suite: staged has blatant faults; deployment has subtle ones, a messy scene and a jerky policy.
        split: demos to train on, dev to choose settings on, test to report.
        task: What to do with the cube.
        successes: How many successful episodes; by default, the split's own number.
        failures: How many failed episodes, spread evenly over the modes; by default, the split's own number.
        cameras: wrist, fixed or both.
        fps: Frames and control steps a second.
        size: The side of the square pictures, in pixels.
        seed: Another seed gives other episodes.
        crf: AV1 quality, from 1 (best) to 63.
    """
    _choose("suite", suite, Suite)
    _choose("split", split, Split)
    _choose("task", task, Task)
    views: list[Camera] = [_choose("camera", name.removeprefix(_CAMERA_PREFIX), Camera) for name in cameras]
    if not views:
        raise UserError("No camera was named. Choose wrist, fixed or both.")
    _check_range("fps", fps, 5, 60)
    _check_range("size", size, 64, 2048)
    _check_range("crf", crf, 1, 63)
    for name, value in (("successes", successes), ("failures", failures), ("seed", seed)):
        if value is not None and value < 0:
            raise UserError(f"{name} is {value}. Give 0 or more.")
    if size % 2:
        raise UserError(f"size is {size}, but the video format needs an even one. Use {size + 1}.")

    # These load MuJoCo, which importing fdjax.sim must not.
    from fdjax.sim import suites
    from fdjax.sim.scene import Scene
    from fdjax.sim.staging import stage

    usual_successes, usual_failures = suites.default_counts(suite, split)
    successes = usual_successes if successes is None else successes
    failures = usual_failures if failures is None else failures
    if not successes + failures:
        raise UserError("successes and failures are both 0. Ask for at least one episode.")
    deployed = suite == "deployment"
    controller = suites.deployed_policy if deployed and split != "demos" else suites.demonstrator
    joints = [f"{joint}.pos" for joint in JOINTS]
    with (
        Scene(task, fps=fps, size=size, messy=deployed) as scene,
        write_dataset(Path(out), fps=fps, joints=joints, robot_type="so101_follower", crf=crf) as writer,
    ):
        for mode, episode_seed in track(
            suites.plan(suite, split, task, successes, failures, seed), "Simulating"
        ):
            episode = stage(scene, controller, episode_seed, mode, subtle=deployed)
            writer.add(
                task=scene.props.instruction,
                states=np.array([state.joints for state in episode.rollout.states]),
                actions=np.array(episode.rollout.actions),
                videos={_CAMERA_PREFIX + view: episode.pictures(view) for view in views},
                label=episode.label,
            )
    return Path(out)


def _choose(name: str, value: str, literal: object) -> Any:
    if value not in get_args(literal):
        raise UserError(f"There is no {name} {value!r}. Choose from: {', '.join(get_args(literal))}.")
    return value


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high or not isinstance(value, int):
        raise UserError(f"{name} is {value}. Give a whole number from {low} to {high}.")
