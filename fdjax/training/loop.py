"""The one training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import Array, Float, PRNGKeyArray
from tensorboardX import SummaryWriter

from fdjax.config.training import ClusterSettings, TrainSettings
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.training.checkpoints import Checkpoints
from fdjax.training.devices import SPLIT, WHOLE, data_mesh, over_devices, place
from fdjax.training.step import Trainer, Weights

Module = TypeVar("Module", bound=nnx.Module)
BatchRange = Callable[[int, int], Iterator[Any]]
"""The batches from one step up to another."""

_LOG_EVERY = 25
_HELD_OUT_BATCHES = 8


@dataclass(frozen=True)
class Stage:
    name: str
    settings: TrainSettings
    seed: int
    batches: BatchRange
    held_out: BatchRange
    checkpoints: Path
    logs: Path
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


def check_batch(settings: TrainSettings, section: str, mesh: Mesh | AbstractMesh) -> None:
    parts = mesh.size * settings.accumulate
    if settings.batch % parts:
        raise UserError(
            f"A batch of {settings.batch} cannot be split over {mesh.size} devices and {settings.accumulate} "
            f"accumulation pieces. Set --{section}.batch to a multiple of {parts}."
        )


def fit(
    module: Module,
    loss: Callable[[Module, Any, PRNGKeyArray], Float[Array, ""]],
    stage: Stage,
    mesh: Mesh | None = None,
) -> float:
    """Train the module's parameters in place, from the stage's last checkpoint. Returns the held-out loss."""
    mesh = mesh or data_mesh()
    graph, parameters, *fixed = nnx.split(module, nnx.Param, ...)
    weights, tree = jax.tree.flatten(parameters)

    def objective(weights: Weights, batch: Any, keys: PRNGKeyArray) -> Float[Array, ""]:
        return loss(nnx.merge(graph, jax.tree.unflatten(tree, weights), *fixed, copy=True), batch, keys)

    trainer = Trainer(objective, stage.settings, stage.seed)
    step = over_devices(trainer.step, mesh, WHOLE, training=True)
    evaluate = over_devices(trainer.evaluate, mesh, WHOLE)
    held_out = [place(batch, SPLIT, mesh) for batch in stage.held_out(0, _HELD_OUT_BATCHES)]

    def held_out_loss(weights: Weights) -> float:
        return float(np.mean(jax.device_get([evaluate(weights, batch) for batch in held_out])))

    steps = stage.settings.steps
    shown: dict[str, float] = {}
    with closing(Checkpoints(stage.checkpoints)) as checkpoints, SummaryWriter(str(stage.logs)) as log:
        first = checkpoints.step
        state = checkpoints.resume(place(trainer.start(weights), WHOLE, mesh))
        batches = track(
            stage.batches(first, steps),
            f"Training the {stage.name}",
            steps - first,
            lambda: ", ".join(f"{name} {value:.4g}" for name, value in shown.items()),
        )
        logged, clock = first, time.monotonic()
        for done, batch in enumerate(batches, start=first + 1):
            with jax.transfer_guard_device_to_host("disallow"):
                state = step(state, place(batch, SPLIT, mesh))
            saving = done % stage.settings.checkpoint_every == 0 or done == steps
            if done % _LOG_EVERY and not saving:
                continue
            shown["loss"], diverged = jax.device_get((state.loss, state.diverged))
            log.add_scalar("loss/train", shown["loss"], done)
            log.add_scalar(
                "examples_per_second",
                (done - logged) * stage.settings.batch / (time.monotonic() - clock),
                done,
            )
            if saving:
                shown["held out"] = held_out_loss(state.weights)
                log.add_scalar("loss/held_out", shown["held out"], done)
            if diverged or not trainer.healthy(shown.get("held out", 0.0)):
                raise _divergence(stage, done, checkpoints.step)
            if saving:
                checkpoints.save(done, state)
            logged, clock = done, time.monotonic()
    nnx.update(module, jax.tree.unflatten(tree, state.weights))
    return shown["held out"] if shown else held_out_loss(state.weights)


def _divergence(stage: Stage, step: int, saved: int) -> UserError:
    kept = f"The last good checkpoint, of step {saved}, is kept in {stage.checkpoints}. " if saved else ""
    return UserError(
        f"The loss of the {stage.name} diverged by step {step}. {kept}Train into a new folder with a "
        f"learning rate below {stage.settings.learning_rate:g}."
    )
