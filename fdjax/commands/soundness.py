"""Refusing to calibrate on episodes whose defects a threshold would rise to absorb."""

from collections.abc import Sequence

from fdjax.data.episodes import Episode
from fdjax.data.inspection.odd_rows import odd_rows, row_traits
from fdjax.data.inspection.odd_views import odd_views
from fdjax.data.robot import wraps
from fdjax.data.windows.trajectories import tick_rows
from fdjax.errors import UserError
from fdjax.runs.decoding import CameraFrames
from fdjax.runtime.score.mismatch import refusal
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.comparison import mismatch_of
from fdjax.scoring.compatibility import rig_of


def check_sound(scorer: BatchScorer, episodes: Sequence[Episode]) -> None:
    """Of episodes that have been scored, and so can be read."""
    traits = [row_traits(episode, episode.rows()) for episode in episodes]
    _refuse(episodes, odd_rows(traits))
    _refuse(episodes, [_wrapping(scorer, episode) for episode in episodes])
    if scorer.run.record.trunk is not None:
        surveys = [
            {
                view: scorer.encoder.decoder.survey(
                    CameraFrames.of(episode, view, tick_rows(episode, scorer.run.settings.model))
                )
                for view in scorer.run.views
            }
            for episode in episodes
        ]
        _refuse(episodes, [", and ".join(reasons.values()) for reasons in odd_views(surveys)])
    if cause := mismatch_of(scorer, episodes):
        raise refusal(cause)


def _wrapping(scorer: BatchScorer, episode: Episode) -> str:
    joints = scorer.run.record.joints(rig_of(scorer.run, episode.dataset))
    robot, periods = joints.rig or joints.typical, wraps(episode.rows().states)
    unknown = [
        joint for joint, period in enumerate(periods) if period and not any(robot.periods[joint : joint + 1])
    ]
    return f"joint {robot.joint_name(unknown[0])} wraps round, as it never did in training" if unknown else ""


def _refuse(episodes: Sequence[Episode], reasons: Sequence[str]) -> None:
    odd = {episode.meta.index: reason for episode, reason in zip(episodes, reasons, strict=True) if reason}
    if odd:
        first = min(odd)
        others = f" The episodes {sorted(odd)[1:11]} have such faults too." if len(odd) > 1 else ""
        raise UserError(
            f"Cannot calibrate on episode {first}: {odd[first]}.{others} Repair them, or leave them out with "
            "--episodes. --allow-mismatch takes them all the same."
        )
