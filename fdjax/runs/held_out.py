"""The held-out demonstrations, which a run keeps so that it can scale any way of scoring."""

from collections.abc import Iterable

import numpy as np

from fdjax.runs.folder import CameraModel
from fdjax.runs.tensor_files import read_tensors, write_tensors
from fdjax.runtime.score.trajectory import Motion, Trajectory

_MAX_TICKS = 20_000


def store_held_out(run: CameraModel, trajectories: Iterable[Trajectory]) -> None:
    tensors, ticks = {}, 0
    for index, trajectory in enumerate(trajectories):
        if ticks > _MAX_TICKS:
            break
        tensors[f"latents.{index}"] = np.stack(trajectory.latents)
        tensors[f"motion.{index}"] = trajectory.motion.packed()
        ticks += len(trajectory.states)
    write_tensors(run.tensor_file("held_out"), tensors)


def read_held_out(run: CameraModel) -> list[Trajectory]:
    tensors = read_tensors(run.tensor_file("held_out"))
    return [
        Trajectory(
            tuple(tensors[f"latents.{index}"]), *Motion.unpacked(tensors[f"motion.{index}"], run.record.robot)
        )
        for index in range(len(tensors) // 2)
    ]
