"""Episodes in which a camera is broken, or disagrees with what it shows in the rest."""

from collections.abc import Mapping, Sequence

import numpy as np

from fdjax.data.formats.lag import USUAL_LAG_SECONDS
from fdjax.data.inspection.camera_survey import MOVING_SHARE, Survey
from fdjax.runtime.score.robot import short_name

# In grey levels of 255.
_DARK, _DIM, _DIM_SHARE = 10, 40, 0.25
_REPEATING = 0.4
_FIXED_SHARE = 0.3
_CLEARLY_NEARER = 0.5
_AGREEING, _FEWEST_AGREEING, _SAME_LAG_SECONDS = 0.8, 6, 0.15


def odd_views(episodes: Sequence[Mapping[str, Survey]]) -> list[dict[str, str]]:
    """For each of one dataset's episodes, why each camera that is unusable there is so."""
    views = dict.fromkeys(view for surveys in episodes for view in surveys)
    usual = {view: _usual([surveys[view] for surveys in episodes if view in surveys]) for view in views}
    return [
        {view: f"{short_name(view)} {why}" for view in surveys if (why := _reason(view, surveys, usual))}
        for surveys in episodes
    ]


def _usual(surveys: Sequence[Survey]) -> Survey:
    """Its `lag` is one that nearly all lean to, though none need show it plainly."""
    middle = Survey(*(np.median(values, axis=0).tolist() for values in zip(*surveys, strict=True)))
    agreeing = sum(abs(each.best_lag - middle.best_lag) <= _SAME_LAG_SECONDS for each in surveys)
    shared = agreeing >= max(_AGREEING * len(surveys), _FEWEST_AGREEING)
    return middle._replace(lag=middle.best_lag * (shared and abs(middle.best_lag) > 1.5 * USUAL_LAG_SECONDS))


def _reason(view: str, surveys: Mapping[str, Survey], usual: Mapping[str, Survey]) -> str:
    own, most = surveys[view], usual[view]
    if own.brightness < max(_DARK, min(_DIM, _DIM_SHARE * most.brightness)):
        return f"is too dark to see by: its brighter parts reach {own.brightness:.0f} of 255"
    if own.blank >= 0.5 > most.blank:
        return f"is blank in {own.blank:.0%} of the frames"
    if own.repeated > _REPEATING > 4 * most.repeated:
        return f"repeats {own.repeated:.0%} of the frames in which the arm moves, unlike in most episodes"
    for other in surveys.keys() - {view}:
        if _resembles(own, usual[other], most) and _resembles(surveys[other], most, usual[other]):
            return f"is swapped with {short_name(other)}"
    low, high = sorted((own.changing, most.changing))
    if low < _FIXED_SHARE and high > MOVING_SHARE + _FIXED_SHARE / 2 and own.travel > most.travel / 2:
        how = "stands still" if own.changing == low else "moves with the arm"
        return f"{how}, unlike in most episodes, so it may be swapped with another camera"
    if lag := own.lag or most.lag:
        when = f"{abs(lag):.1f} s {'after' if lag > 0 else 'before'}"
        return f"moves {when} the joints, so rows and frames do not match"
    return ""


def _resembles(survey: Survey, one: Survey, other: Survey) -> bool:
    near, far = (np.linalg.norm(np.subtract(survey.look, each.look)) for each in (one, other))
    return bool(near < _CLEARLY_NEARER * far)
