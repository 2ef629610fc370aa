"""The alpha-swept area: SAFECAST's metric. It judges the calibration with the score, so it is no ROC-AUC."""

from collections.abc import Callable, Sequence

import numpy as np

from fdjax.evaluation.metrics import Case
from fdjax.runtime.score.conformal import Threshold

ALPHAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def alpha_swept_area(
    cases: Sequence[Case], thresholds_of: Callable[[str], Sequence[Threshold]]
) -> float | None:
    """Under the (false-alarm rate, detection rate) points of a task's thresholds, one for each of `ALPHAS`.

    No corner is added: a sound calibration spans 0.8, so a perfect score gets 0.8 and a blind one 0.4.
    """
    failed = np.array([not case.label.success for case in cases], bool)
    alarms = [
        [(case.curve.crosses(item) & case.counted).any() for item in thresholds_of(case.curve.task)]
        for case in cases
    ]
    if failed.all() or not failed.any() or not all(alarms):
        return None
    return float(np.trapezoid(*(np.array(alarms)[side].mean(axis=0) for side in (failed, ~failed))))
