"""The held-out demonstrations, which a run keeps so that it can scale any way of scoring."""

from collections.abc import Iterable

import numpy as np

from fdjax.data.windows.trajectories import Clip, Motion
from fdjax.runs.folder import Run
from fdjax.runs.tensor_files import read_tensors, write_tensors

_MAX_TICKS = 20_000


def store_held_out(run: Run, clips: Iterable[Clip]) -> None:
    tensors, ticks = {}, 0
    for index, clip in enumerate(clips):
        if ticks > _MAX_TICKS:
            break
        tensors[f"latents.{index}"] = np.stack(clip.latents)
        tensors[f"motion.{index}"] = clip.motion.packed()
        ticks += len(clip.motion.states)
    write_tensors(run.tensor_file("held_out"), tensors)


def read_held_out(run: Run) -> list[Clip]:
    tensors = read_tensors(run.tensor_file("held_out"))
    return [
        Clip(
            tuple(tensors[f"latents.{index}"]), Motion.unpacked(tensors[f"motion.{index}"], run.record.robot)
        )
        for index in range(len(tensors) // 2)
    ]
