"""A stage's curves, for TensorBoard and for Weights & Biases. Only the leading host writes."""

import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from fdjax.cluster import hosts
from fdjax.cluster.devices import default_precision
from fdjax.config.training import ClusterSettings
from fdjax.errors import UserError
from fdjax.storage.files import read_text, write_text
from fdjax.training.flops import matrix_rate

Record = Callable[[int, Mapping[str, float]], None]
"""Takes a step, and values by name."""


def check(settings: ClusterSettings) -> None:
    if settings.wandb_project and find_spec("wandb") is None:
        raise UserError(
            "cluster.wandb_project needs Weights & Biases. Install it with `pip install '.[wandb]'` in "
            "fdjax's folder."
        )


@contextmanager
def tracker(
    folder: Path, first: int, settings: ClusterSettings, config: Mapping[str, Any]
) -> Iterator[Record]:
    """For the steps after `first`. TensorBoard hides what an interrupted attempt wrote beyond it."""
    if not hosts.leading():
        yield lambda step, values: None
        return
    with ExitStack() as stack:
        board = stack.enter_context(_board_writer()(str(folder), purge_step=first + 1, flush_secs=10))
        run = stack.enter_context(_wandb_run(folder, settings, config)) if settings.wandb_project else None

        def record(step: int, values: Mapping[str, float]) -> None:
            for name, value in values.items():
                board.add_scalar(name, value, step)
            if run:
                run.log({"step": step, **values})

        yield record


def _board_writer() -> Any:
    """Where PyTorch is installed, tensorboardX imports it for one annotation: a second and 300 MB."""
    hidden = "torch" not in sys.modules
    if hidden:
        sys.modules["torch"] = cast(ModuleType, None)
    try:
        from tensorboardX import SummaryWriter
    finally:
        if hidden:
            del sys.modules["torch"]
    return SummaryWriter


def _wandb_run(folder: Path, settings: ClusterSettings, config: Mapping[str, Any]) -> Any:
    """It gets the curves and the stage's settings, and nothing about the machine, the code or the data."""
    check(settings)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    identity = folder / "wandb.id"
    if not identity.is_file():
        write_text(identity, uuid.uuid4().hex)
    try:
        run = wandb.init(
            project=settings.wandb_project,
            name="/".join(folder.resolve().parts[-3:]),
            id=read_text(identity),
            resume="allow",
            dir=folder,
            config={**config, **settings.model_dump()},
            settings=wandb.Settings(
                console="off",
                quiet=True,
                symlink=False,
                disable_git=True,
                save_code=False,
                x_save_requirements=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
            ),
        )
    except wandb.Error as error:
        raise UserError(
            f"Weights & Biases did not start: {error} Check cluster.wandb_project and `wandb login`, or set "
            "WANDB_MODE=offline."
        ) from None
    # Its own count of steps cannot go back, as a resumed run does.
    run.define_metric("*", step_metric="step")
    return run


class Pace:
    """Throughput between readings, by the wall clock."""

    def __init__(self, batch: int, flops: float) -> None:
        """`flops` is one device's in a step."""
        self._batch, self._flops, self._best = batch, flops, matrix_rate(default_precision())
        self.restart()

    def restart(self) -> None:
        self._steps, self._waited, self._since = 0, 0.0, time.perf_counter()

    def add(self, steps: int, waited: float) -> None:
        self._steps += steps
        self._waited += waited

    def read(self) -> dict[str, float]:
        seconds = time.perf_counter() - self._since
        rate = self._steps * self._flops / seconds
        values = {
            "examples_per_second": self._steps * self._batch / seconds,
            "flops_per_device_second": rate,
            "flop_utilisation": rate / self._best,
            "data_wait_share": self._waited / seconds,
        }
        self.restart()
        return values
