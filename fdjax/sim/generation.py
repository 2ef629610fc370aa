"""A split of a suite, written as a LeRobot dataset."""

from collections.abc import Sequence
from pathlib import Path

from fdjax.data.writing.lerobot import write_dataset
from fdjax.errors import UserError
from fdjax.sim.checks import check_range, check_size, choose, choose_tasks
from fdjax.sim.choices import Camera, Perturbation, Split, Suite, Task
from fdjax.sim.protocol import Policy
from fdjax.sim.recording import CAMERA_PREFIX
from fdjax.sim.state import JOINT_COLUMNS, ROBOT_TYPE


def generate(
    out: str | Path,
    *,
    suite: Suite = "staged",
    split: Split = "demos",
    task: Task | Sequence[Task] = "place",
    successes: int | None = None,
    failures: int | None = None,
    cameras: Sequence[str] = ("wrist", "fixed"),
    fps: int = 10,
    size: int = 224,
    seed: int = 0,
    crf: int = 30,
    policy: Policy | None = None,
    perturbation: Perturbation | None = None,
    handover: float = 0.0,
) -> Path:
    """Simulate labelled SO-101 episodes into the new or empty folder `out`, and return its path.

    Args:
        out: The dataset's folder.
        suite: staged has blatant faults; deployment has subtle ones, a messy scene and a jerky policy;
            natural has a learned policy's own failures.
        split: demos to train on, dev to choose settings on, test to report; train is a further dev.
        task: What to do with the cube. Of several tasks, each gets the numbers of episodes below.
        successes: How many successful episodes; by default, the split's own number.
        failures: How many failed episodes, spread evenly over the modes; by default, the split's own number.
        cameras: wrist, fixed or both.
        fps: Frames and control steps a second.
        size: The side of the square pictures, in pixels.
        seed: Another seed gives other episodes.
        crf: AV1 quality, from 1 (best) to 63.
        policy: What drives the arm in the natural suite.
        perturbation: Shifts every episode of the natural suite.
        handover: The share of its successes, and of its failures, that the expert begins.
    """
    choose("suite", suite, Suite)
    choose("split", split, Split)
    tasks = choose_tasks(task)
    views: list[Camera] = [choose("camera", name.removeprefix(CAMERA_PREFIX), Camera) for name in cameras]
    if not views:
        raise UserError("No camera was named. Choose wrist, fixed or both.")
    check_range("fps", fps, 5, 60)
    check_size(size)
    check_range("crf", crf, 1, 63)
    for name, value in (("successes", successes), ("failures", failures), ("seed", seed)):
        check_range(name, value or 0, 0)
    if suite == "natural" and split == "demos":
        suite = "staged"
        if failures:
            raise UserError(
                "The natural suite's demos have no failures. Choose the split train, dev or test."
            )
    _check_driver(suite, policy, perturbation, handover)

    # These load MuJoCo, which importing fdjax.sim must not.
    from fdjax.sim import natural, staging, suites

    usual_successes, usual_failures = suites.default_counts(suite, split)
    successes = usual_successes if successes is None else successes
    failures = usual_failures if failures is None else failures
    if not successes + failures:
        raise UserError("successes and failures are both 0. Ask for at least one episode.")
    with write_dataset(Path(out), fps=fps, joints=JOINT_COLUMNS, robot_type=ROBOT_TYPE, crf=crf) as writer:
        for each in tasks:
            order = suites.Order(suite, split, each, successes, failures, views, fps, size, seed)
            if policy is None:
                staging.record(writer, order)
            else:
                natural.record(writer, order, policy, perturbation, handover)
    return Path(out)


def _check_driver(suite: Suite, policy: Policy | None, perturbation: str | None, handover: float) -> None:
    if suite != "natural" and (policy is not None or perturbation or handover):
        raise UserError(
            "A policy, a perturbation and a hand-over belong to the natural suite's train, dev and test "
            "splits. Choose one of those, or leave them out."
        )
    if suite == "natural" and policy is None:
        raise UserError("The natural suite needs a policy. Train one with `fdjax sim policy`, and give it.")
    if perturbation is not None:
        choose("perturbation", perturbation, Perturbation)
    if not 0 <= handover <= 1:
        raise UserError(f"handover is {handover}. Give a share from 0 to 1.")
