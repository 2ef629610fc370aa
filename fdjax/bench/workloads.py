"""Each stage as a call to time. They run the programs that `train` and `score` run."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from fdjax.bench.made_up import random_trajectory
from fdjax.cluster.devices import SPLIT, default_steps_per_dispatch, place
from fdjax.config.loading import override
from fdjax.data.episodes import Episode
from fdjax.data.windows.trajectories import tick_rows
from fdjax.detectors.protocol import batch_loss
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.runs.decoding import CameraFrames, Order, Wanted
from fdjax.runs.folder import CameraModel
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.score.windows import Cut, Window
from fdjax.scoring.batch_scorer import BatchScorer
from fdjax.scoring.evidence import Embedded
from fdjax.stages.window_feed import examples, window_feed
from fdjax.training.allocator import keep_scratch
from fdjax.training.feed import Load, ahead, loads
from fdjax.training.flops import count_flops, flops_of
from fdjax.training.inference import Inference, host_threads, mixes_jobs, packed
from fdjax.training.kernels import Kernels

# Of the community's SO-101 recordings, at 10 Hz.
_USUAL_TICKS = 160
_FED_EPISODES = 50
_ENDLESS = 10**9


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
        self.run, self.mesh, self.size = run, mesh, run.batch * mesh.size
        self.batch_scorer = BatchScorer(run, mesh, cached=False)
        self.encoder = self.batch_scorer.encoder
        self._random = np.random.default_rng(0)

    @cached_property
    def frames(self) -> np.ndarray:
        side = self.run.settings.trunk.image_size
        return self._random.integers(0, 256, (self.size, side, side, 3), np.uint8)

    @cached_property
    def trajectory(self) -> Trajectory:
        """It has a batch of windows."""
        return random_trajectory(self.run.record.window, self.size + self.run.windowing.lead, self._random)

    @cached_property
    def windows(self) -> Window:
        return jax.tree.map(lambda part: part[: self.size], self.run.windows(self.trajectory))

    @cached_property
    def cuts(self) -> tuple[Cut, jax.Array]:
        """Those windows, as the scorer's kernel takes them."""
        solver = self.batch_scorer.solver
        cut = next(solver.cuts(Embedded(self.trajectory)))
        return cut._replace(frames=solver.ring.find(cut.frames)), jnp.copy(solver.ring.latents)

    @property
    def kernel(self) -> Inference:
        return self.batch_scorer.solver.kernel

    def train_kernels(self) -> Kernels:
        settings = self.run.settings
        train = settings.train.model_copy(update={"batch": self.size})
        cut = partial(examples, self.run.windowing, settings.augment.noise)
        return Kernels(
            self.run.detector(), batch_loss, train, settings.cluster, settings.seed, self.mesh, cut
        )

    def train_loads(self, episodes: int = _FED_EPISODES) -> Iterator[Load]:
        """Without end, as training feeds them."""
        run = replace(self.run, settings=override(self.run.settings, {"train.batch": self.size}))
        trajectory, settings = random_trajectory(run.record.window, _USUAL_TICKS, self._random), run.settings
        share, lengths = settings.augment.retimed_share, [_USUAL_TICKS] * episodes
        feed = window_feed(run, lengths, lambda _: trajectory, _ENDLESS, share, self.mesh)
        height = settings.cluster.steps_per_dispatch or default_steps_per_dispatch()
        return (load for load, _ in ahead(loads(feed, 0, _ENDLESS, height, _ENDLESS, self.mesh)))

    def decode(self, episode: Episode) -> Workload:
        """From the file to resized frames at the model's rate, on the threads that would feed the devices."""
        frames = CameraFrames.of(
            episode, episode.dataset.cameras[0], tick_rows(episode, self.run.settings.model)
        )
        count, length = 2 * host_threads(), len(frames.rows)

        def call() -> int:
            orders = (Order(None, [Wanted(frames, length)]) for _ in range(count))
            return sum(1 for _ in self.encoder.decoder.batches(orders, self.size))

        return Workload(call, count * length)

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
        once, detector = self._inference(self.kernel, *self.cuts), self.run.detector()
        if not isinstance(detector, InverseTransport):
            return once
        # The solver's loop has no length in the program, so it counted as one call.
        window = jax.tree.map(lambda batch: batch[0], self.windows)
        context = jax.eval_shape(detector.model.context, window.history, window.actions)
        call = count_flops(detector.model.velocity, context, window.target, np.float32(0))
        return replace(once, flops=once.flops + (self.run.settings.score.calls - 1) * call * self.size)

    @property
    def train(self) -> Workload:
        """The detector's steps of one dispatch, with the optimiser and the feed."""
        kernels, feed = self.train_kernels(), self.train_loads()
        first, state = next(feed), kernels.sharding.spread(kernels.start, self.mesh)
        step = self._compiled(kernels.steps, state, *first.arguments)
        keep_scratch(step.program)

        def call() -> Any:
            nonlocal state
            state = step.program(state, *next(feed).arguments)
            return state

        return Workload(call, first.steps * self.size, first.steps * step.flops, step.seconds, step.bytes)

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
            launch = partial(self.encoder.launch, ring=self.batch_scorer.solver.ring)
            jobs = ((None, chunks()) for _ in range(episodes))
            encoded = packed(launch, self.size, jobs, mixes_jobs(self.run.settings.cluster))
            embedded = (
                Embedded(
                    Trajectory(tuple(np.split(latents, shape.cameras)), *motion),
                    np.split(places, shape.cameras),
                )
                for _, (latents, places) in encoded
            )
            return sum(1 for _ in self.batch_scorer.score(embedded))

        per_episode = shape.cameras * ticks * (trunk.flops + vae.flops)
        per_episode += (ticks - self.run.first_scored) * scorer.flops
        return Workload(
            call,
            episodes * ticks,
            episodes * per_episode / self.size,
            sum(part.compile_seconds for part in (trunk, vae, scorer)),
            sum(part.device_bytes for part in (trunk, vae, scorer)),
        )

    def _inference(self, inference: Inference, batch: Any, *shared: jax.Array) -> Workload:
        placed = place(batch, SPLIT, self.mesh)
        compiled = self._compiled(inference.compiled, inference.weights, placed, shared)
        inference.compiled = compiled.program
        call = partial(compiled.program, inference.weights, placed, shared)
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
