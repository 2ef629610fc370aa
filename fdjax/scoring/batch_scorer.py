"""Many episodes through the networks at once: threads read and decode while the devices run full batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from threadpoolctl import threadpool_limits

from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import Windowing, read_motion, tick_rows
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Evidence, batch_evidence
from fdjax.errors import EpisodeError
from fdjax.nn.weights import restored
from fdjax.runs.encoder import CameraFrames, Encoder
from fdjax.runs.folder import Run
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime.score.readout import Reading, Readout
from fdjax.runtime.score.trace import Trace
from fdjax.runtime.score.trajectory import Motion, Trajectory
from fdjax.runtime.score.windows import Window
from fdjax.storage.threads import mapped
from fdjax.training.inference import Inference, host_threads, mixes_jobs, packed


class Watched(NamedTuple):
    trajectory: Trajectory
    reading: Reading


class _Inputs(NamedTuple):
    motion: Motion
    camera_frames: list[CameraFrames]


def evidence_kernel(run: Run, mesh: Mesh | None = None) -> Inference:
    """From windows to `Evidence`."""
    settings = run.settings
    build = partial(build_detector, run.record.window, settings)
    detector = restored(build, read_tensors(run.tensor_file("detector")))
    return Inference(detector, partial(batch_evidence, settings=settings.score), settings.compute.batch, mesh)


def window_batches(
    windowing: Windowing, trajectory: Trajectory, size: int, first: int = 0
) -> Iterator[Window]:
    starts = np.arange(first, windowing.count(trajectory))
    return (windowing.cut(trajectory, starts[at : at + size]) for at in range(0, len(starts), size))


@dataclass(frozen=True)
class BatchScorer:
    """Gives one result for each input, in order. An episode that cannot be read travels on as its error."""

    encoder: Encoder
    kernel: Inference
    readout: Readout

    def __call__(self, episodes: Iterable[Episode]) -> Iterator[Watched | EpisodeError]:
        return self.watch(self._trajectories(episodes))

    def watch(self, trajectories: Iterable[Trajectory | EpisodeError]) -> Iterator[Watched | EpisodeError]:
        windowing, size = self.encoder.run.windowing, self.kernel.size
        jobs = (
            (
                trajectory,
                window_batches(windowing, trajectory, size) if isinstance(trajectory, Trajectory) else (),
            )
            for trajectory in trajectories
        )
        scored = packed(self.kernel.launch, size, jobs, mixes_jobs(self.encoder.run.settings.cluster))
        # The readout's own threads are enough. Those of BLAS would spin on the cores that the rest needs.
        with threadpool_limits(1, "blas"):
            yield from mapped(self._read, scored, host_threads())

    def _trajectories(self, episodes: Iterable[Episode]) -> Iterator[Trajectory | EpisodeError]:
        plans = mapped(self._plan, episodes, host_threads())
        jobs = ((plan, plan.camera_frames if isinstance(plan, _Inputs) else ()) for plan in plans)
        for plan, error in self.encoder.embed(jobs):
            if isinstance(plan, EpisodeError):
                yield plan
            else:
                # Copies, since each mapped file would hold a descriptor while its trajectory waits.
                yield error or Trajectory(
                    tuple(np.array(self.encoder.latents(f)) for f in plan.camera_frames), *plan.motion
                )

    def _plan(self, episode: Episode) -> _Inputs | EpisodeError:
        run = self.encoder.run
        try:
            rows = tick_rows(episode, run.settings.model)
            motion = read_motion(episode, rows, run.record.robot)
            return _Inputs(motion, [CameraFrames.of(episode, view, rows) for view in run.views])
        except EpisodeError as error:
            return error

    def _read(self, job: tuple[Trajectory | EpisodeError, Evidence]) -> Watched | EpisodeError:
        trajectory, evidence = job
        if isinstance(trajectory, EpisodeError):
            return trajectory
        return Watched(trajectory, self.readout.read(Trace(trajectory, *evidence)))
