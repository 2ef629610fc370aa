"""Whether an episode ended as a success does. Unlike an alarm, it forgives what came before the last try."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError, UserError
from fdjax.evaluation.curves import Unscored
from fdjax.progress_bar import track
from fdjax.runs.folder import CameraModel
from fdjax.runs.held_out import read_held_out
from fdjax.runtime.score.channels.novelty import UnfamiliarView
from fdjax.runtime.score.channels.pose import PoseOffset, PoseSurprise
from fdjax.runtime.score.pose import PoseEvidence
from fdjax.scoring.batch_scorer import BatchScorer, CameraScores

_LAST_TICKS = 5
_LAST_STRETCH = 0.3
"""Of a demonstration's length."""
_SURE = 0.85


class Signs(NamedTuple):
    """Of failure. A success has each near 0, or at most near 1."""

    offset: float
    surprise: float
    last_surprise: float
    last_view: float
    unlike_the_end: float
    never_done: float


_CAPS = Signs(3, 3, 3, 2, 1, 1)
# A logistic regression over seven development scenes, but for the last weight, which is set by hand.
_BIAS, _WEIGHTS = 5.9, Signs(-1.9, -0.9, -1.2, -1.3, -2.3, -12.0)
_SPREADS = np.array([2.5, *Signs(0.5, 0.5, 0.5, 0.5, 0.5, 6.0)])
"""How far labels may move the bias and each weight."""
_REASONS = (
    "In the last stretch, the arm did not do what the demonstrations did at such views.",
    "In the last stretch, the arm did not do what the demonstrations did at such views.",
    "At the end, the arm's pose does not fit the view.",
    "No demonstration saw the last view from that pose.",
    "The last view does not look like the end of a demonstration.",
    "The task was never finished.",
)


def check_pose_model(run: CameraModel) -> None:
    needed = (PoseOffset, PoseSurprise, UnfamiliarView)
    if missing := [kind.name for kind in needed if kind not in run.channels]:
        raise UserError(
            f"{run} lacks the channels {', '.join(missing)}. Train a run with the default channels."
        )


def signs_of(scorer: BatchScorer, episodes: Sequence[Episode]) -> dict[int, Signs | Unscored]:
    check_pose_model(scorer.run)
    lengths = [len(each.states) for each in read_held_out(scorer.run)]
    stretch, found = int(_LAST_STRETCH * np.median(lengths)), dict[int, Signs | Unscored]()
    for episode, scores in zip(track(episodes, "Judging"), scorer(episodes), strict=True):
        index = episode.meta.index
        if isinstance(scores, EpisodeError):
            found[index] = Unscored(index, str(scores))
        elif not np.isfinite(list(scores.reading.levels.values())).all():
            found[index] = Unscored(index, "its scores are not finite")
        else:
            found[index] = _signs(scores, stretch)
    return found


def _signs(scores: CameraScores, stretch: int) -> Signs:
    levels, done = scores.reading.levels, scores.reading.done
    assert done is not None and scores.evidence.pose is not None
    finished = np.flatnonzero(~done).max(initial=-1) + 1
    last_try, last = slice(max(finished - stretch, 0), None), slice(-_LAST_TICKS, None)
    signs = Signs(
        levels[PoseOffset.name][last_try].max(),
        levels[PoseSurprise.name][last_try].max(),
        levels[PoseSurprise.name][last].mean(),
        max(values[last].mean() for name, values in levels.items() if name.endswith(UnfamiliarView.name)),
        1 - np.clip(PoseEvidence.unpacked(scores.evidence.pose).ending[last].mean(), 0, 1),
        not done.any(),
    )
    return Signs(*np.minimum(signs, _CAPS).tolist())


class Judge:
    """A logistic regression. Labels move it away from its built-in weights, as far as they bear out."""

    def __init__(self, signs: Mapping[int, Signs], labels: Mapping[int, bool]) -> None:
        self._signs, prior = signs, np.array([_BIAS, *_WEIGHTS])
        known = [index for index in labels if index in signs]
        rows = np.reshape([[1, *signs[index]] for index in known], (-1, len(prior)))
        signed = rows * np.array([1 if labels[index] else -1 for index in known])[:, None]

        def loss(weights: Float[np.ndarray, "weight"]) -> float:
            return np.square((weights - prior) / _SPREADS).sum() / 2 - log_expit(signed @ weights).sum()

        # A sign of failure never comes to speak for success.
        self._weights = minimize(loss, prior, bounds=[(None, None), *[(None, 0)] * len(_WEIGHTS)]).x

    def verdict(self, index: int) -> tuple[bool, bool, str]:
        """Success, whether it is unsure, and the reason for a failure."""
        parts = self._weights[1:] * self._signs[index]
        chance = float(expit(self._weights[0] + parts.sum()))
        reason = _REASONS[-1 if self._signs[index].never_done else parts.argmin()]
        return chance > 0.5, 1 - _SURE < chance < _SURE, reason * (chance <= 0.5)
