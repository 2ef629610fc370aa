"""A threshold for the first day, from demonstrations that no network has trained on. It has no bound."""

import numpy as np

from fdjax.runtime.score.ensemble import WORLD_MODEL
from fdjax.runtime.score.pooling import largest, pooled
from fdjax.scoring.scaling import nominal_trajectories
from fdjax.scoring.scorer import Scorer

# A policy's successes score higher than a demonstrator's.
_MARGIN = 2.0


def provisional_height(scorer: Scorer) -> float | None:
    """None where a probe has a vote, since demonstrations have no hidden states."""
    if (camera := scorer.camera) is None or set(scorer.ensemble.votes) != {WORLD_MODEL}:
        return None
    combine, peaks = pooled if camera.readout.pooled else largest, []
    for trajectory in nominal_trajectories(camera.run):
        reading = camera.readout.read(trajectory, camera.solver.solve(trajectory))
        peaks.append(combine(scorer.ensemble.fuse({}, reading).levels).scores.max())
    return _MARGIN * float(np.median(peaks))
