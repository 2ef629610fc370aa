"""Successes scored again with each kind of fault put in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
from jaxtyping import Float

from fdjax.cluster import preemption
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.progress_bar import track
from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.pooling import Levels, largest, pooled
from fdjax.runtime.score.trace import Evidence
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.faults import Fault, Host


class Replay(NamedTuple):
    fault: Fault
    task: str
    levels: Levels
    pooled: bool
    onset: int
    """The first step with the fault."""

    def scores(self, threshold: Threshold) -> Float[np.ndarray, "step"]:
        return (pooled(self.levels, threshold.units) if self.pooled else largest(self.levels)).scores

    def is_caught(self, threshold: Threshold) -> bool:
        return bool(threshold.alarms(self.scores(threshold))[self.onset :].any())


def host_of(scorer: BatchScorer, episode: Episode) -> Host:
    rows = tick_rows(episode, scorer.run.settings.model)
    return Host(episode, rows, scorer.trajectory(episode, rows), scorer.encoder)


def replays(scorer: BatchScorer, episodes: Sequence[Episode]) -> Iterator[Replay]:
    """Every fault that can befall each episode. The episode before it is the donor."""
    solver, readout, random = scorer.solver, scorer.readout, np.random.default_rng(0)
    for index, episode in enumerate(track(episodes, "Injecting faults")):
        preemption.check()
        host, donor = host_of(scorer, episode), host_of(scorer, episodes[index - 1]).trajectory
        clean = solver.solve(host.trajectory)
        for fault in get_args(Fault):
            injected = host.inject(fault, donor, random)
            if injected is None or len(injected.trajectory.states) <= scorer.run.first_scored:
                continue
            # The windows that end before the onset are the clean episode's.
            onset = max(injected.onset - scorer.run.first_scored, 0)
            during = solver.solve(injected.trajectory, onset)
            reading = readout.read(injected.trajectory, Evidence.joined([clean.between(0, onset), during]))
            yield Replay(fault, episode.meta.task, reading.levels, readout.pooled, onset)


def by_fault(found: Sequence[Replay]) -> dict[Fault, list[Replay]]:
    groups = {fault: [item for item in found if item.fault == fault] for fault in get_args(Fault)}
    return {fault: group for fault, group in groups.items() if group}
