"""Many episodes through a camera model: threads read and decode while the devices run full batches."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from threadpoolctl import threadpool_limits

from fdjax.data.dataset import DatasetLike
from fdjax.data.episodes import Episode
from fdjax.data.selection import Episodes
from fdjax.data.windows.trajectories import read_motion, tick_rows
from fdjax.errors import EpisodeError
from fdjax.runs.decoding import CameraFrames
from fdjax.runs.encoder import Encoder
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.reading import Reading
from fdjax.runtime.score.readout import Readout
from fdjax.runtime.score.scales import Scales
from fdjax.runtime.score.trace import Evidence
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.scoring.compatibility import rig_of, select_for
from fdjax.scoring.evidence import Embedded, EvidenceSolver
from fdjax.scoring.scaling import held_out_scales
from fdjax.storage.threads import mapped
from fdjax.training.inference import host_threads


class CameraScores(NamedTuple):
    trajectory: Trajectory
    evidence: Evidence
    reading: Reading


class _Inputs(NamedTuple):
    motion: Motion
    frames: list[CameraFrames]


class BatchScorer:
    """Gives one result for each input, in order. An episode that cannot be read travels on as its error."""

    def __init__(self, run: CameraModel, mesh: Mesh | None = None, cached: bool = True) -> None:
        """Unless `cached`, every window is solved anew."""
        self.run, self.encoder, self.solver = run, Encoder(run, mesh), EvidenceSolver(run, mesh, cached)

    def __call__(self, episodes: Iterable[Episode]) -> Iterator[CameraScores | EpisodeError]:
        return self.score(self.embedded(episodes))

    def select(self, dataset: DatasetLike, episodes: Episodes) -> list[Episode]:
        return select_for(self.run, dataset, episodes)

    def score(self, episodes: Iterable[Embedded | EpisodeError]) -> Iterator[CameraScores | EpisodeError]:
        readout = self.readout

        def read(solved: tuple[Trajectory, Evidence] | EpisodeError) -> CameraScores | EpisodeError:
            return (
                solved if isinstance(solved, EpisodeError) else CameraScores(*solved, readout.read(*solved))
            )

        # The readout's own threads are enough. Those of BLAS would spin on the cores that the rest needs.
        with threadpool_limits(1, "blas"):
            yield from mapped(read, self.solver.solve_all(episodes), host_threads())

    def embedded(self, episodes: Iterable[Episode]) -> Iterator[Embedded | EpisodeError]:
        read = mapped(self._inputs, episodes, host_threads())
        jobs = ((inputs, inputs.frames if isinstance(inputs, _Inputs) else ()) for inputs in read)
        for inputs, error, places in self.encoder.embed_into(self.solver.ring, jobs):
            if isinstance(inputs, EpisodeError):
                yield inputs
            elif error:
                yield error
            else:
                # Copies, since each mapped file would hold a descriptor while its trajectory waits.
                latents = tuple(np.array(self.encoder.latents(frames)) for frames in inputs.frames)
                yield Embedded(
                    Trajectory(latents, *inputs.motion), [places.get(one.key) for one in inputs.frames]
                )

    def trajectories(self, episodes: Iterable[Episode]) -> Iterator[Trajectory | EpisodeError]:
        return (each.trajectory if isinstance(each, Embedded) else each for each in self.embedded(episodes))

    def trajectory(self, episode: Episode, rows: list[int]) -> Trajectory:
        """Of one episode, memory-mapped."""
        latents = (self.encoder.latents(CameraFrames.of(episode, view, rows)) for view in self.run.views)
        return Trajectory(tuple(latents), *self._motion(episode, rows))

    @cached_property
    def readout(self) -> Readout:
        run = self.run
        bare = Readout.open(run.folder, run.channels, run.views, run.record.robot, Scales((), {}), run.rest)
        return bare.with_scales(held_out_scales(run, self.solver, bare))

    def _motion(self, episode: Episode, rows: list[int]) -> Motion:
        return read_motion(episode, rows, self.run.record.joints(rig_of(self.run, episode.dataset)))

    def _inputs(self, episode: Episode) -> _Inputs | EpisodeError:
        try:
            rows = tick_rows(episode, self.run.settings.model)
            motion = self._motion(episode, rows)
            return _Inputs(motion, [CameraFrames.of(episode, view, rows) for view in self.run.views])
        except EpisodeError as error:
            return error
