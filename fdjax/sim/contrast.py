"""Contrast sets: a frozen policy's rollouts, each played again under perturbations that keep the task."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from fdjax.data.writing.lerobot import write_dataset
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.sim.checks import check_range, choose
from fdjax.sim.choices import Perturbation
from fdjax.sim.protocol import Environment, Policy
from fdjax.sim.recording import CAMERA_PREFIX, episode_seed, roll_out


def contrast_sets(
    out: str | Path,
    policy: Policy,
    environments: Environment | Sequence[Environment],
    *,
    families: int = 60,
    perturbations: Sequence[Perturbation] = get_args(Perturbation),
    cameras: Sequence[str] | None = None,
    seed: int = 0,
    crf: int = 30,
) -> dict[Perturbation | None, int]:
    """Record a labelled dataset into the new or empty folder `out`. Returns each perturbation's successes.

    A family is an unperturbed rollout and one for each of `perturbations`, all from one seed. Several
    `environments` of one robot take turns. All cameras are recorded, unless `cameras` names some or none.
    """
    check_range("families", families, 1)
    check_range("seed", seed, 0)
    check_range("crf", crf, 1, 63)
    successes: dict[Perturbation | None, int] = {None: 0}
    successes |= {choose("perturbation", name, Perturbation): 0 for name in perturbations}
    names = None if cameras is None else [name.removeprefix(CAMERA_PREFIX) for name in cameras]
    rotation = environments if isinstance(environments, Sequence) else [environments]
    if len({(e.robot_type, tuple(e.joint_names), tuple(e.action_names)) for e in rotation}) != 1:
        raise UserError("A dataset is of one robot. Give environments with the same joints and actions.")
    robot, seeds = rotation[0], np.random.SeedSequence(seed)
    with write_dataset(
        Path(out),
        fps=robot.fps,
        joints=robot.joint_names,
        actions=robot.action_names,
        robot_type=robot.robot_type,
        crf=crf,
    ) as writer:
        for family in track(range(families), "Rolling out families"):
            environment, shared = rotation[family % len(rotation)], episode_seed(seeds)
            for perturbation in successes:
                recording = roll_out(environment, policy, shared, perturbation, names)
                if perturbation is None:
                    task = recording.instruction
                elif (recording.instruction == task) != (perturbation == "visual"):
                    raise UserError(
                        f"A {perturbation} perturbation turned the instruction {task!r} into "
                        f"{recording.instruction!r}. Have reset reword it just when `language` is true, "
                        "or leave this perturbation out."
                    )
                recording.add_to(writer, task)
                successes[perturbation] += bool(recording.label.success)
    return successes
