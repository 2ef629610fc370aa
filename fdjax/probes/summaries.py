"""Each rollout's prefix as one vector, from which a linear reader can see what a small probe would."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from fdjax.probes.pool import mean_and_deviation

_RANDOM_UNITS = 256
_LATE_SHARE = 0.25


def summarise(
    prefixes: Sequence[Float[np.ndarray, "_tick feature"]], tasks: Int[np.ndarray, "rollout"]
) -> Float[np.ndarray, "rollout summary"]:
    """The mean, the late mean and the deviation over time, of the features and of a random hidden layer.

    It uses no label. Each task's mean is taken out, so that nothing is gained by recognising the task.
    """
    mean, deviation = mean_and_deviation(prefixes)
    deviation, width = np.where(deviation > 0, deviation, 1), len(deviation)
    random = np.random.default_rng(0)
    kernel, bias = random.normal(0, width**-0.5, (width, _RANDOM_UNITS)), random.normal(0, 0.5, _RANDOM_UNITS)

    def summary(prefix: Float[np.ndarray, "tick feature"]) -> Float[np.ndarray, "summary"]:
        inputs = (prefix - mean) / deviation
        units = np.hstack([inputs / width**0.5, np.maximum(inputs @ kernel + bias, 0) / _RANDOM_UNITS**0.5])
        late = units[-max(round(_LATE_SHARE * len(units)), 1) :]
        return np.concatenate([units.mean(axis=0), late.mean(axis=0), units.std(axis=0)])

    summaries = np.stack(list(map(summary, prefixes)))
    for task in np.unique(tasks):
        summaries[tasks == task] -= summaries[tasks == task].mean(axis=0)
    return summaries
