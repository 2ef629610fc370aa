"""How unlike the others each demonstration is, by the channels that can leave one out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fdjax.data.episodes import Episode
from fdjax.data.rollouts import rows_at_rate
from fdjax.errors import EpisodeError
from fdjax.judging.outcomes import check_pose_model
from fdjax.progress_bar import track
from fdjax.runtime.score.channels.protocol import Channel
from fdjax.runtime.score.pooling import pooled
from fdjax.runtime.score.pose import PoseEvidence
from fdjax.runtime.score.reading import explanation, read_channel
from fdjax.runtime.score.trace import Trace
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.stages.pose_stage import OutOfFold


@dataclass(frozen=True)
class Oddity:
    episode_index: int
    oddness: float | None
    """A usual demonstration has about 1. None for one that is ruled out without it."""
    frame: int | None
    """Where it is oddest."""
    reason: str

    def order(self) -> tuple[float, int]:
        return -(np.inf if self.oddness is None else self.oddness), self.episode_index


def oddities(
    scorer: BatchScorer, episodes: Sequence[Episode], ruled_out: Mapping[int, str]
) -> Iterator[Oddity]:
    check_pose_model(scorer.run)
    run, readout, poses = scorer.run, scorer.readout, OutOfFold(scorer.run)
    places = {item.fingerprint: place for place, item in enumerate(run.record.trained)}
    channels = [channel for channel in readout.channels if channel.scaled_on == "training"]
    nothing = np.zeros((0, len(run.views), run.record.window.rows, run.record.window.columns))
    for episode, trajectory in zip(track(episodes, "Ranking"), scorer.trajectories(episodes), strict=True):
        index = episode.meta.index
        if isinstance(trajectory, EpisodeError) or index in ruled_out:
            why = ruled_out.get(index) or f"it cannot be scored: {trajectory}"
            yield Oddity(index, None, None, f"{why[0].upper()}{why[1:]}.")
            continue
        # An episode that it was not trained on gets one regressor too, so that all are judged alike.
        place = places.get(episode.fingerprint(run.views))
        rested, pose = poses(trajectory, index if place is None else place, len(places))
        trace = Trace(rested, nothing, run.record.robot, len(pose.phase), {}, pose, 0, place)
        yield _oddity(scorer, episode, channels, trace)


def _oddity(scorer: BatchScorer, episode: Episode, channels: Sequence[Channel], trace: Trace) -> Oddity:
    readout, views, levels = scorer.readout, scorer.run.views, dict[str, np.ndarray]()
    for channel in channels:
        levels |= readout.scaled(channel, read_channel(channel, trace._replace(memory={}), views).levels)
    combined = pooled(levels)
    step = int(combined.scores.argmax())
    top, cut = readout.names[combined.top[step]], len(trace.trajectory.states) - trace.steps + step + 1
    assert top is not None and trace.pose is not None
    pose = PoseEvidence(*(part[: step + 1] for part in trace.pose))
    upto = trace._replace(trajectory=trace.trajectory.between(0, cut), steps=step + 1, pose=pose)
    frame = episode.rows().frame_index[rows_at_rate(episode)[step - trace.steps]]
    return Oddity(episode.meta.index, float(combined.scores[step]), int(frame), explanation(top, upto, views))
