"""What the small networks beside the detector share: examples in memory, and a short schedule."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from fdjax.cluster.devices import data_mesh
from fdjax.config.training import TrainSettings
from fdjax.runs.folder import CameraModel
from fdjax.stages.sharing import own_places
from fdjax.training.kernels import Loss, Module
from fdjax.training.loop import Fit, fit

_log = logging.getLogger(__name__)

SeededBatches = Callable[[int, int, int, int], Iterator[Any]]
"""Given the seed, the batch size, and the steps to start and to stop at."""


def fit_side_model(
    run: CameraModel,
    name: str,
    module: Module,
    loss: Loss[Module],
    schedule: TrainSettings,
    trained: SeededBatches,
    held_out: SeededBatches,
) -> None:
    """For no more steps than the detector, and with a batch that is rounded up to suit the devices."""
    settings, folder = run.settings, name.replace(" ", "_")
    parts = data_mesh().size * schedule.accumulate
    steps, size = min(schedule.steps, settings.train.steps), -(-schedule.batch // parts) * parts
    stage = Fit(
        name,
        schedule.model_copy(update={"steps": steps, "batch": size}),
        settings.seed,
        partial(trained, settings.seed, size),
        partial(held_out, settings.seed, size),
        run.folder / "checkpoints" / folder,
        run.folder / "logs" / folder,
        cluster=settings.cluster,
    )
    _log.info("The %s's held-out loss is %.4g.", name, fit(module, loss, stage))


def drawn_batches(
    chances: Float[np.ndarray, "example"], seed: int, size: int, start: int, stop: int
) -> Iterator[Int[np.ndarray, "place"]]:
    """This host's examples in each batch. Batch k is a function of the seed and k alone."""
    edges = np.cumsum(chances)
    for number in range(start, stop):
        yield np.searchsorted(
            edges, edges[-1] * np.random.default_rng((seed, number)).random(size)[own_places(size)]
        )
