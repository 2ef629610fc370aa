"""Each stage as a call to time. They run the programs that `train` and `score` run."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from fdjax.bench.made_up import random_trajectory
from fdjax.cluster.devices import SPLIT, default_steps_per_dispatch, place
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.detectors.protocol import Example
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.runs.encoder import CameraFrames
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Window
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.stages.detector_stage import noisy_loss
from fdjax.storage.threads import mapped
from fdjax.training.feed import loads
from fdjax.training.flops import count_flops, flops_of
from fdjax.training.inference import Inference, host_threads
from fdjax.training.kernels import Kernels

# Of the community's SO-101 recordings, at 10 Hz.
_USUAL_TICKS = 160


@dataclass(frozen=True)
class Workload:
    call: Callable[[], Any]
    items: int
    """The frames or windows in a call."""
    flops: float = 0
    """In a call, on all devices."""
    compile_seconds: float = 0
    device_bytes: int = 0
    """The most that one device holds during a call, by the compiler's plan."""


class Rig:
    """One run's stages on some devices, `compute.batch` items on each."""

    def __init__(self, run: CameraModel, mesh: Mesh) -> None:
        self.run, self.mesh, self.size = run, mesh, run.settings.compute.batch * mesh.size
        self.batch_scorer = BatchScorer(run, mesh, cached=False)
        self.encoder = self.batch_scorer.encoder
        self._random = np.random.default_rng(0)

    @cached_property
    def frames(self) -> np.ndarray:
        side = self.run.settings.trunk.image_size
        return self._random.integers(0, 256, (self.size, side, side, 3), np.uint8)

    @cached_property
    def windows(self) -> Window:
        trajectory = random_trajectory(
            self.run.record.window, self.size + self.run.windowing.lead, self._random
        )
        return next(self.run.windows(trajectory, self.size))

    @property
    def kernel(self) -> Inference:
        return self.batch_scorer.solver.kernel

    def train_kernels(self) -> Kernels:
        settings = self.run.settings
        train = settings.train.model_copy(update={"batch": self.size})
        loss = partial(noisy_loss, settings.augment.noise)
        return Kernels(self.run.detector(), loss, train, settings.cluster, settings.seed, self.mesh)

    def decode(self, episode: Episode) -> Workload:
        """From the file to resized frames at the model's rate, on the threads that would feed the devices."""
        rows, threads = tick_rows(episode, self.run.settings.model), host_threads()

        def count(_: int) -> int:
            return sum(
                1
                for _ in self.encoder.frames(
                    CameraFrames.of(episode, episode.dataset.cameras[0], rows), 0, len(rows)
                )
            )

        return Workload(lambda: sum(mapped(count, range(threads), threads)), threads * len(rows))

    @cached_property
    def trunk(self) -> Workload:
        return self._inference(self.encoder.trunk, self.frames)

    @cached_property
    def vae(self) -> Workload:
        shape = self.run.record.feature_shape
        features = self._random.standard_normal((1, *shape), np.float32) * shape[-1] ** -0.5
        return self._inference(self.encoder.vae, features.astype(np.float16).repeat(self.size, axis=0))

    @cached_property
    def scorer(self) -> Workload:
        once, detector = self._inference(self.kernel, self.windows), self.run.detector()
        if not isinstance(detector, InverseTransport):
            return once
        # The solver's loop has no length in the program, so it counted as one call.
        window = jax.tree.map(lambda batch: batch[0], self.windows)
        context = jax.eval_shape(detector.model.context, window.history, window.actions)
        call = count_flops(detector.model.velocity, context, window.target, np.float32(0))
        return replace(once, flops=once.flops + (self.run.settings.score.calls - 1) * call * self.size)

    @property
    def train(self) -> Workload:
        """The detector's steps of one dispatch, with the optimiser, on batches that are on the devices."""
        settings, kernels = self.run.settings, self.train_kernels()
        steps = settings.cluster.steps_per_dispatch or default_steps_per_dispatch()
        load = next(
            loads([Example.paired(self.windows._replace(pose=None))] * steps, [steps], steps, self.mesh)
        )
        state = kernels.sharding.spread(kernels.start, self.mesh)
        step = self._compiled(kernels.steps, state, *load.arguments)

        def call() -> Any:
            nonlocal state
            state = step.program(state, *load.arguments)
            return state

        return Workload(call, steps * self.size, steps * step.flops, step.seconds, step.bytes)

    @property
    def pixels(self) -> Workload:
        """Episodes of resized frames on the host, through all three networks and the readout, to scores."""
        shape, (trunk, vae, scorer) = self.run.record.window, (self.trunk, self.vae, self.scorer)
        # A call is long enough on an accelerator for its start and end, where nothing overlaps, not to count.
        quick = jax.default_backend() != "cpu"
        ticks = _USUAL_TICKS if quick else 4 * max(self.size, self.run.windowing.lead + 1)
        episodes = max(128 * self.size // ticks, 1) if quick else 1
        motion = random_trajectory(shape, ticks, self._random).motion
        _ = self.batch_scorer.readout  # Its scaling is no part of a call.

        def chunks() -> Iterator[np.ndarray]:
            for _ in range(shape.cameras):
                yield from (self.frames[: ticks - start] for start in range(0, ticks, self.size))

        def call() -> int:
            embedded = self.encoder.encode_all((None, chunks()) for _ in range(episodes))
            trajectories = (
                Trajectory(tuple(np.split(latents, shape.cameras)), *motion) for _, latents in embedded
            )
            return sum(1 for _ in self.batch_scorer.score(trajectories))

        per_episode = shape.cameras * ticks * (trunk.flops + vae.flops)
        per_episode += (ticks - self.run.first_scored) * scorer.flops
        return Workload(
            call,
            episodes * ticks,
            episodes * per_episode / self.size,
            sum(part.compile_seconds for part in (trunk, vae, scorer)),
            sum(part.device_bytes for part in (trunk, vae, scorer)),
        )

    def _inference(self, inference: Inference, batch: Any) -> Workload:
        placed = place(batch, SPLIT, self.mesh)
        compiled = self._compiled(inference.compiled, inference.weights, placed)
        inference.compiled = compiled.program
        call = partial(compiled.program, inference.weights, placed)
        return Workload(call, self.size, compiled.flops, compiled.seconds, compiled.bytes)

    def _compiled(self, function: Any, *arguments: Any) -> "_Compiled":
        start = time.perf_counter()
        traced = function.trace(*arguments)
        program = traced.lower().compile()
        seconds, plan = time.perf_counter() - start, program.memory_analysis()
        held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        flops = flops_of(traced.jaxpr.jaxpr) * self.mesh.size
        return _Compiled(program, flops, seconds, held + plan.temp_size_in_bytes)


@dataclass(frozen=True)
class _Compiled:
    program: Callable[..., Any]
    flops: float
    seconds: float
    bytes: int
