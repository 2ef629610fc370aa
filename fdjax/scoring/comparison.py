"""Recorded episodes beside training, as the robot compares its own."""

from collections.abc import Sequence

import numpy as np

from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.encoder import Latents
from fdjax.runtime.score.channels.state import memory_bank
from fdjax.runtime.score.mismatch import UNDOINGS, Comparison, mismatch
from fdjax.scoring.batch_scorer import BatchScorer

_MOST_EPISODES, _MOST_TICKS = 40, 30


def mismatch_of(scorer: BatchScorer, episodes: Sequence[Episode]) -> str:
    """What makes them differ from training, if a camera or a joint does."""
    run, bank = scorer.run, memory_bank(scorer.run.folder, scorer.run.views)
    chosen = episodes[:: -(-len(episodes) // _MOST_EPISODES)]
    rows, compared = [tick_rows(episode, run.settings.model) for episode in chosen], []
    for episode, own, undone in zip(chosen, rows, _undone(scorer, chosen, rows), strict=True):
        trajectory, ticks = scorer.trajectory(episode, own), slice(1, None, -(-len(own) // _MOST_TICKS))
        distances, shown = bank.by_view([camera[ticks] for camera in trajectory.latents])
        ratios = distances[:1] / bank.by_view(undone)[0] if undone else distances[:0]
        compared.append(Comparison(ratios, trajectory.states[ticks], shown))
    return mismatch(compared, run.views, run.record.robot)


def _undone(
    scorer: BatchScorer, episodes: Sequence[Episode], rows: Sequence[list[int]]
) -> list[list[Latents]]:
    """For each episode and camera, the first view after every undoing. Features have none."""
    run, encoder = scorer.run, scorer.encoder
    if run.record.trunk is None:
        return [[] for _ in episodes]
    cameras = [
        CameraFrames.of(episode, view, own)
        for episode, own in zip(episodes, rows, strict=True)
        for view in run.views
    ]
    firsts = (next(encoder.decoder.frames(camera, 1, 2)) for camera in cameras)
    recipe = list(UNDOINGS), [camera.key for camera in cameras]
    latents = encoder.altered(recipe, (undo(frame) for frame in firsts for undo in UNDOINGS.values()))
    return [np.split(own, len(run.views)) for own in np.split(latents, len(episodes))]
