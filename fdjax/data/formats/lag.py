"""Whether the pictures move when the joints do, or earlier or later."""

import numpy as np
from jaxtyping import Float

from fdjax.data.formats.thumbnails import Thumbnails

USUAL_LAG_SECONDS = 0.25
"""A camera's own delay stays below it."""

_LONGEST_LAG_SECONDS = 2.0
_MOST_TRIED = 40
_FEWEST_ROWS = 12
_CALM_SHARE = 0.88
# A fit is minus the log of the share of the picture's change that the joints' speeds leave unexplained.
_LEAST_GAIN = 0.15
# The gain times the number of independent samples: to choose between two offsets, and among many.
_CLEAR, _PLAIN = 3.0, 10.0
_POOR_SHARE, _LESSER_SHARE = 0.35, 0.7
_CUT_RATIO, _CUT_NEIGHBOURS = 1.3, 3

States = Float[np.ndarray, "row joint"]
Changes = Float[np.ndarray, "kind step"]
Speeds = Float[np.ndarray, "move joint"]


def lags(pictures: Thumbnails, states: States, fps: float) -> tuple[float, float]:
    """The seconds by which the pictures trail the joints: as fits best, and again if that is plain, or 0."""
    if len(states) < _FEWEST_ROWS:
        return 0.0, 0.0
    changes, speeds = _changes(pictures), _speeds(states)
    most = min(round(_LONGEST_LAG_SECONDS * fps), len(speeds) // 4)
    tried = np.arange(-most, most + 1)
    fits = np.array([_fit(changes, speeds, lag) for lag in tried.tolist()])
    best = float(tried[fits.argmax()] / fps) if fits.max() > _LEAST_GAIN else 0.0
    poor = fits[np.abs(tried) <= max(USUAL_LAG_SECONDS * fps, 1)].max() < _POOR_SHARE * fits.max()
    return best, best * bool(poor and _exceeds(fits.max(), changes, 2 * _PLAIN))


def frames_in_front(pictures: Thumbnails, states: States, fps: float) -> int | None:
    """Of those that outnumber the rows: none or all. None if it is plainly neither."""
    if len(states) < _FEWEST_ROWS:
        return 0
    changes, speeds, spare = _changes(pictures), _speeds(states), len(pictures) - len(states)
    behind, in_front = _fit(changes, speeds, 0), _fit(changes, speeds, spare)
    near, places = max(round(USUAL_LAG_SECONDS * fps), 1), np.linspace(0, 1, _MOST_TRIED)[1:-1]
    ends = max(_fit(changes, speeds, at + lag) for at in (0, spare) for lag in range(-near, near + 1))
    # Rows may have been cut from both ends, or from the middle.
    others = [_fit(changes, speeds, at) for at in _best_starts(changes, speeds)] + [
        _fit(np.delete(changes, np.arange(at, at + spare), axis=1), speeds, 0)
        for at in np.unique((places * len(speeds)).astype(int)).tolist()
    ]
    if ends < _LESSER_SHARE * max(others) and _exceeds(max(others) - ends, changes, _PLAIN):
        return None
    front_cut, back_cut = (_suddenness(changes[0], at - 1) for at in (spare, len(states)))
    if (front_cut > _CUT_RATIO) != (back_cut > _CUT_RATIO) and not _exceeds(
        abs(in_front - behind), changes, _PLAIN
    ):
        return spare * (front_cut > back_cut)
    return spare * _exceeds(in_front - behind, changes, _CLEAR)


def _best_starts(changes: Changes, speeds: Speeds) -> list[int]:
    """By the joints' overall speed, which is quick to slide along."""
    overall = speeds.sum(axis=1)
    return np.argsort(np.correlate(changes[0], overall - overall.mean()))[-_MOST_TRIED:].tolist()


def _changes(pictures: Thumbnails) -> Changes:
    """Of the whole picture, and of its calmer part, which a clock or a flicker in a corner does not reach."""
    cells = np.abs(np.diff(pictures.reshape(len(pictures), -1).astype(np.int16), axis=0))
    calm = np.sort(cells, axis=1)[:, : int(_CALM_SHARE * cells.shape[1])]
    return np.sqrt([cells.mean(axis=1), calm.mean(axis=1)])


def _speeds(states: States) -> Speeds:
    steps = np.abs(np.diff(states.astype(np.float64), axis=0))
    return np.sqrt(steps / (steps.std(axis=0) + 1e-9))


def _fit(changes: Changes, speeds: Speeds, lag: int) -> float:
    """Where the picture's step k + `lag` goes with the joints' step k."""
    from scipy.optimize import nnls  # It takes a fifth of a second to import, and scoring seldom needs it.

    speeds = speeds[max(-lag, 0) : changes.shape[1] - lag]
    speeds, shown = speeds - speeds.mean(axis=0), changes[:, max(lag, 0) :][:, : len(speeds)]
    centred = shown - shown.mean(axis=1, keepdims=True)
    return max(float(np.log((each @ each + 1e-9) / (nnls(speeds, each)[1] ** 2 + 1e-9))) for each in centred)


def _exceeds(gain: float, changes: Changes, evidence: float) -> bool:
    """A few smooth swings can be fitted at many lags, so they count for little."""
    centred = changes.sum(axis=0) - changes.sum(axis=0).mean()
    likeness = max(centred[1:] @ centred[:-1] / (centred @ centred + 1e-9), 0)
    return bool(gain > _LEAST_GAIN and gain * len(centred) * (1 - likeness) > evidence)


def _suddenness(changes: Float[np.ndarray, "step"], at: int) -> float:
    around = np.r_[changes[max(at - _CUT_NEIGHBOURS, 0) : at], changes[at + 1 : at + 1 + _CUT_NEIGHBOURS]]
    return float(changes[at] / max(around.max(), 1)) ** 2
