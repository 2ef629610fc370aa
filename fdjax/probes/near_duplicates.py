"""Perturbed rollouts that went just as a sibling did, and so teach nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from fdjax.data.rollouts import is_perturbed
from fdjax.data.splits import families
from fdjax.probes.pool import Recorded

_PATH_POINTS = 200


def near_duplicates(rollouts: Sequence[Recorded], limit: float) -> Iterator[tuple[Recorded, Recorded]]:
    """Each perturbed rollout that went as a sibling did, with that sibling.

    `limit` is on the DTW distance of their joints, each in units of its deviation over all the rollouts.
    Rollouts that end differently are no duplicates: they are the contrast.
    """
    if not any(is_perturbed(rollout.episode) for rollout in rollouts):
        return
    deviations = _joint_deviations(rollouts)
    for family in families(rollouts, lambda item: item.family).values():
        kept: list[Recorded] = []
        for rollout in sorted(family, key=lambda item: is_perturbed(item.episode)):
            unit = deviations[rollout.episode.dataset]
            alike = (
                other
                for other in (kept if is_perturbed(rollout.episode) and unit.any() else ())
                if other.success == rollout.success
                and other.states.shape[1] == len(unit)
                and dtw_distance(_path(rollout, unit), _path(other, unit)) < limit
            )
            if sibling := next(alike, None):
                yield rollout, sibling
            else:
                kept.append(rollout)


def dtw_distance(first: Float[np.ndarray, "tick joint"], second: Float[np.ndarray, "other joint"]) -> float:
    """The cost of the best alignment per tick of the longer path; a pair costs its RMS difference."""
    costs = cdist(first, second) / np.sqrt(first.shape[1])
    totals = costs[0].cumsum()
    for row in costs[1:]:
        # The best way into each cell enters this row at or before it, and then runs along the row.
        entries, along = np.minimum(totals, np.append(np.inf, totals[:-1])), row.cumsum()
        totals = along + np.minimum.accumulate(entries + row - along)
    return float(totals[-1]) / max(costs.shape)


def _joint_deviations(rollouts: Sequence[Recorded]) -> dict[object, Float[np.ndarray, "joint"]]:
    """By dataset, since two domains need not share their joints or units."""
    states = defaultdict(list)
    for rollout in rollouts:
        states[rollout.episode.dataset].append(rollout.states)
    return {dataset: np.concatenate(parts).std(axis=0, dtype=np.float64) for dataset, parts in states.items()}


def _path(rollout: Recorded, unit: Float[np.ndarray, "joint"]) -> Float[np.ndarray, "point _joint"]:
    """The joints that move, thinned out to bound the quadratic cost."""
    return rollout.states[:: len(rollout.states) // _PATH_POINTS + 1, unit > 0] / unit[unit > 0]
