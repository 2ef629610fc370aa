"""The one training loop."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh
from jax.stages import Lowered
from jaxtyping import Float

from fdjax.cluster import hosts, preemption
from fdjax.cluster.devices import SPLIT, data_mesh, default_steps_per_dispatch, place
from fdjax.config.training import ClusterSettings, TrainSettings
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.storage import mirror
from fdjax.storage.threads import mapped
from fdjax.training.allocator import keep_scratch, return_freed_memory
from fdjax.training.checkpoints import Checkpoints
from fdjax.training.feed import BatchRange, Load, Pooled, ahead, loads
from fdjax.training.flops import flops_of
from fdjax.training.kernels import Kernels, Loss, Module
from fdjax.training.sharding import Weights, collected
from fdjax.training.step import Cutter, TrainState
from fdjax.training.tracking import Pace, Record, tracker

_log = logging.getLogger(__name__)

_LOG_EVERY = 25
_HELD_OUT_BATCHES = 8
_SHOWN = {"train": "loss", "held_out": "held out"}


@dataclass(frozen=True)
class Fit:
    name: str
    settings: TrainSettings
    seed: int
    batches: BatchRange | Pooled
    held_out: BatchRange | Pooled
    checkpoints: Path
    logs: Path
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    keep_best: bool = False
    """Whether to end on the checkpoint with the lowest held-out loss, and not on the last."""
    cut: Cutter | None = None
    """For batches that are `Pooled`."""


class _Best(NamedTuple):
    loss: Float[np.ndarray, ""]
    weights: Weights


def check_batch(settings: TrainSettings, section: str, mesh: Mesh | AbstractMesh) -> None:
    parts = mesh.size * settings.accumulate
    if settings.batch % parts:
        raise UserError(
            f"A batch of {settings.batch} cannot be split over {mesh.size} devices and {settings.accumulate} "
            f"accumulation pieces. Set --{section}.batch to a multiple of {parts}."
        )


def fit(module: Module, loss: Loss[Module], stage: Fit, mesh: Mesh | None = None) -> float:
    """Train the module's parameters in place, from the stage's last checkpoint. Returns the held-out loss.

    All hosts call it, and each ends with the whole weights.
    """
    mesh = mesh or data_mesh()
    recipe = [stage.seed, stage.settings.model_dump(), stage.cluster.model_dump()]
    hosts.agree(f"the settings of the {stage.name}", recipe)
    return_freed_memory()
    kernels = Kernels(module, loss, stage.settings, stage.cluster, stage.seed, mesh, stage.cut)
    with preemption.guard():
        with closing(Checkpoints(stage.checkpoints, partial(mirror.push, stage.logs))) as checkpoints:
            training = _Training(kernels, stage, mesh, checkpoints)
            with tracker(stage.logs, checkpoints.step, stage.cluster, stage.settings.model_dump()) as record:
                training.run(record)
        hosts.barrier(f"the last checkpoint of the {stage.name}")
        if checkpoints.step < stage.settings.steps:
            raise preemption.Preempted(f"Step {checkpoints.step} of the {stage.name} is saved")
    result = training.result()
    kernels.update_module(result.weights)
    return float(result.loss)


class _Training:
    def __init__(self, kernels: Kernels, stage: Fit, mesh: Mesh, checkpoints: Checkpoints) -> None:
        self._kernels, self._stage, self._mesh, self._checkpoints = kernels, stage, mesh, checkpoints
        self._stopping = preemption.vote(mesh)
        best = _Best(np.array(np.inf), kernels.start.weights) if stage.keep_best else None
        start, self._best = checkpoints.resume((kernels.start, best))
        self._state: TrainState = kernels.sharding.spread(start, mesh)
        held_out = Pooled.of(stage.held_out)
        pool = held_out.placed(0, mesh)
        self._held_out = [
            (place(batch, SPLIT, mesh), pool) for batch in held_out.batches(0, _HELD_OUT_BATCHES)
        ]
        self._losses: dict[str, float] = {}
        self._evaluate = kernels.evaluate

    def run(self, record: Record) -> None:
        """To the last step, or to the first at which a host was asked to stop. Either is saved."""
        name, first = self._stage.name, self._checkpoints.step
        if first:
            _log.info("Resuming the %s from step %d.", name, first)
        left = self._stage.settings.steps - first
        try:
            for _ in track(self._steps(record), f"Training the {name}", left, self._status):
                pass
        finally:
            keep_scratch(None)

    def result(self) -> _Best:
        if self._best:
            return self._best
        loss = self._losses["held_out"] if self._losses else self._held_out_loss()
        return _Best(np.array(loss), collected(self._state.weights))

    def _steps(self, record: Record) -> Iterator[int]:
        """Yields each step's number once it is done."""
        settings, done = self._stage.settings, self._checkpoints.step
        compiled = None
        for load, waited in ahead(self._loads(done)):
            if compiled is None:
                traced = self._kernels.steps.trace(self._state, *load.arguments)
                held_out = self._kernels.evaluate.lower(self._state.weights, *self._held_out[0])
                compiled, self._evaluate = mapped(Lowered.compile, [traced.lower(), held_out], 2)
                return_freed_memory()
                keep_scratch(compiled)
                hosts.barrier("the first step")
                pace, waited = Pace(settings.batch, flops_of(traced.jaxpr.jaxpr)), 0.0
            with jax.transfer_guard("disallow"):
                self._state = compiled(self._state, *load.arguments)
            # Were the host to run ahead of the devices, a stop would come many steps late.
            jax.block_until_ready(self._state.step)
            pace.add(load.steps, waited)
            done += load.steps
            due = done % settings.checkpoint_every == 0 or done == settings.steps
            stopping = self._stopping()
            if due or stopping or done % _LOG_EVERY < load.steps:
                record(done, pace.read() | self._review(done, held_out=due))
            if due or stopping:
                self._checkpoints.save(done, (self._state, self._best))
            yield from range(done - load.steps, done)
            if stopping:
                return

    def _loads(self, first: int) -> Iterator[Load]:
        last, every = self._stage.settings.steps, self._stage.settings.checkpoint_every
        height = min(self._stage.cluster.steps_per_dispatch or default_steps_per_dispatch(), every)
        return loads(Pooled.of(self._stage.batches), first, last, height, every, self._mesh)

    def _review(self, done: int, held_out: bool) -> dict[str, float]:
        """The losses, if they are sound."""
        loss, diverged = jax.device_get((self._state.loss, self._state.diverged))
        losses = {"train": float(loss)} | ({"held_out": self._held_out_loss()} if held_out else {})
        if diverged or not all(map(self._kernels.trainer.healthy, losses.values())):
            raise _divergence(self._stage, done, self._checkpoints.step)
        if held_out and self._best and losses["held_out"] < self._best.loss:
            self._best = _Best(np.array(losses["held_out"]), collected(self._state.weights))
        self._losses |= losses
        return {f"loss/{name}": value for name, value in losses.items()}

    def _held_out_loss(self) -> float:
        return float(np.mean([float(self._evaluate(self._state.weights, *b)) for b in self._held_out]))

    def _status(self) -> str:
        return ", ".join(f"{_SHOWN[name]} {value:.4g}" for name, value in self._losses.items())


def _divergence(stage: Fit, step: int, saved: int) -> UserError:
    where = mirror.location_of(stage.checkpoints)
    kept = f"The last good checkpoint, of step {saved}, is kept in {where}. " if saved else ""
    return UserError(
        f"The loss of the {stage.name} diverged by step {step}. {kept}Train into a new folder with a "
        f"learning rate below {stage.settings.learning_rate:g}."
    )
