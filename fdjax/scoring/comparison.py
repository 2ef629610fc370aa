"""Recorded episodes beside training, as the robot compares its own."""

from collections.abc import Sequence

import numpy as np

from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.runs.decoding import CameraFrames
from fdjax.runtime.score.channels.novelty import MemoryBank
from fdjax.runtime.score.channels.state import memory_bank
from fdjax.runtime.score.mismatch import UNDOINGS, Comparison, mismatch
from fdjax.scoring.batch_scorer import BatchScorer

_MOST_EPISODES, _MOST_TICKS = 40, 30


def mismatch_of(scorer: BatchScorer, episodes: Sequence[Episode]) -> str:
    """What makes them differ from training, if a camera or a joint does."""
    run, bank = scorer.run, memory_bank(scorer.run.folder, scorer.run.views)
    compared = [
        _compared(scorer, bank, episode) for episode in episodes[:: -(-len(episodes) // _MOST_EPISODES)]
    ]
    return mismatch(compared, run.views, run.record.robot)


def _compared(scorer: BatchScorer, bank: MemoryBank, episode: Episode) -> Comparison:
    run, encoder = scorer.run, scorer.encoder
    rows = tick_rows(episode, run.settings.model)
    trajectory, ticks = scorer.trajectory(episode, rows), slice(1, None, -(-len(rows) // _MOST_TICKS))
    distances, shown = bank.by_view([camera[ticks] for camera in trajectory.latents])
    ratios = np.zeros((0, len(run.views)))
    if run.record.trunk is not None:
        firsts = [
            next(encoder.decoder.frames(CameraFrames.of(episode, view, rows), 1, 2)) for view in run.views
        ]
        undone = encoder.encode(undo(frame) for frame in firsts for undo in UNDOINGS.values())
        ratios = distances[:1] / bank.by_view(np.split(undone, len(firsts)))[0]
    return Comparison(ratios, trajectory.states[ticks], shown)
