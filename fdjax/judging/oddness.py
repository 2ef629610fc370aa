"""How unlike the others each demonstration is, by its end and the channels that can leave one out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import median_abs_deviation

from fdjax.data.episodes import Episode
from fdjax.data.rollouts import rows_at_rate
from fdjax.errors import EpisodeError
from fdjax.judging.outcomes import UNLIKE_THE_END, check_pose_model, unlike_the_end
from fdjax.progress_bar import track
from fdjax.runtime.score.pose import PoseEvidence
from fdjax.runtime.score.reading import explanation, read_channel
from fdjax.runtime.score.trace import Trace, recent
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.stages.pose_stage import OutOfFold

_LASTING_TICKS = 5
# In the levels' units. Most demonstrations have some channels at exactly 0.
_LEAST_SPREAD = 0.03
_ORDER = 3


@dataclass(frozen=True)
class Oddity:
    episode_index: int
    oddness: float | None
    """In robust deviations from the others. None for one that is ruled out without it."""
    frame: int | None
    """Where it is oddest."""
    reason: str

    def order(self) -> tuple[float, int]:
        return -(np.inf if self.oddness is None else self.oddness), self.episode_index


class Peak(NamedTuple):
    height: float
    frame: int
    reason: str


def oddities(scorer: BatchScorer, episodes: Sequence[Episode], ruled_out: Mapping[int, str]) -> list[Oddity]:
    """Each channel is scaled anew by medians, since bad demonstrations have widened the run's own scales."""
    found, sound = [], {}
    for episode, peaks in zip(episodes, peaks_of(scorer, episodes), strict=True):
        index = episode.meta.index
        if isinstance(peaks, EpisodeError) or index in ruled_out:
            why = ruled_out.get(index) or f"it cannot be scored: {peaks}"
            found.append(Oddity(index, None, None, f"{why[0].upper()}{why[1:]}."))
        else:
            sound[index] = list(peaks.values())
    if not sound:
        return found
    heights = np.array([[peak.height for peak in own] for own in sound.values()])
    spreads = median_abs_deviation(heights, scale="normal") + _LEAST_SPREAD
    excesses = (heights - np.median(heights, axis=0)) / spreads
    for (index, own), excess in zip(sound.items(), excesses, strict=True):
        top = own[excess.argmax()]
        found.append(Oddity(index, float(np.linalg.norm(excess.clip(0), _ORDER)), top.frame, top.reason))
    return found


def peaks_of(scorer: BatchScorer, episodes: Sequence[Episode]) -> Iterator[dict[str, Peak] | EpisodeError]:
    check_pose_model(scorer.run)
    run, readout, poses = scorer.run, scorer.readout, OutOfFold(scorer.run)
    places = {item.fingerprint: place for place, item in enumerate(run.record.trained)}
    channels = [channel for channel in readout.channels if channel.scaled_on == "training"]
    nothing = np.zeros((0, len(run.views), run.record.window.rows, run.record.window.columns))
    for episode, trajectory in zip(track(episodes, "Ranking"), scorer.trajectories(episodes), strict=True):
        if isinstance(trajectory, EpisodeError):
            yield trajectory
            continue
        # An episode that it was not trained on gets one regressor too, so that all are judged alike.
        place = places.get(episode.fingerprint(run.views))
        rested, pose = poses(trajectory, episode.meta.index if place is None else place, len(places))
        trace = Trace(rested, nothing, run.record.robot, len(pose.phase), {}, pose, 0, place)
        frames = episode.rows().frame_index[rows_at_rate(episode)[-trace.steps :]].tolist()
        peaks = {"end": Peak(unlike_the_end(pose), frames[-1], UNLIKE_THE_END)}
        for channel in channels:
            raw = read_channel(channel, trace._replace(memory={}), run.views).levels
            for name, values in readout.scaled(channel, raw).items():
                lasting = recent(values, _LASTING_TICKS).mean(axis=-1)
                first = max(int(lasting.argmax()) + 1 - _LASTING_TICKS, 0)
                step = first + int(values[first : lasting.argmax() + 1].argmax())
                reason = explanation(channel, _up_to(trace, step), run.views)
                peaks[name] = Peak(float(lasting.max()), frames[step], reason)
        finite = np.isfinite([peak.height for peak in peaks.values()]).all()
        yield peaks if finite else EpisodeError("its scores are not finite")


def _up_to(trace: Trace, step: int) -> Trace:
    assert trace.pose is not None
    trajectory = trace.trajectory.between(0, len(trace.trajectory.states) - trace.steps + step + 1)
    pose = PoseEvidence(*(part[: step + 1] for part in trace.pose))
    return trace._replace(trajectory=trajectory, steps=step + 1, pose=pose)
