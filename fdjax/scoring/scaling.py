"""The scales of a camera model's score: from held-out demonstrations, never from a threshold's episodes."""

import numpy as np
from pydantic import TypeAdapter

from fdjax.data.windows.augment import retimed, uneven_ticks
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.runs.calibration import find_calibration, made_with
from fdjax.runs.folder import CameraModel
from fdjax.runs.held_out import read_held_out
from fdjax.runtime.score.readout import Readout
from fdjax.runtime.score.scales import Scales
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.scoring.evidence import EvidenceSolver
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest


def held_out_scales(run: CameraModel, solver: EvidenceSolver, readout: Readout) -> Scales:
    conditions = made_with(run)
    if (stored := find_calibration(run, conditions)) and stored.scales:
        return stored.scales
    form, cache, key = TypeAdapter(Scales), JsonCache(cache_root() / "scales"), digest(conditions)
    if key not in cache:
        held_out = [
            (each, solver.solve(each)) for each in track(nominal_trajectories(run), "Scaling the score")
        ]
        if not all(np.isfinite(evidence.surprise).all() for _, evidence in held_out):
            raise UserError(f"{run} gives scores that are not finite. Restore it, or train again.")
        cache.put(key, form.dump_python(readout.scaled_on(held_out)))
    return form.validate_python(cache.get(key))


def nominal_trajectories(run: CameraModel) -> list[Trajectory]:
    """The held-out demonstrations, and each again at an uneven pace."""
    trajectories, random = read_held_out(run), np.random.default_rng(run.settings.seed)
    for trajectory in list(trajectories) if run.settings.augment.retimed_share else ():
        ticks = uneven_ticks(len(trajectory.states), random)
        ticks = ticks[ticks < len(trajectory.states)]
        if len(ticks) > run.windowing.lead:
            trajectories.append(retimed(trajectory, ticks, run.record.robot))
    return trajectories
