"""`bench`: every stage, over presets, precisions, device counts and batch sizes."""

import logging
import math
import platform
import resource
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import jax
import psutil
from jax.sharding import Mesh

from fdjax.bench.made_up import FPS, random_dataset
from fdjax.bench.stages import STAGES, Component
from fdjax.bench.timing import Timing, elapsed, race
from fdjax.bench.untrained import offline_trunk, untrained_run
from fdjax.bench.workloads import Rig, Workload
from fdjax.cluster.devices import auto_precision, default_batch, local_mesh
from fdjax.config.compute import Precision
from fdjax.config.loading import Overrides, load_settings, override
from fdjax.config.settings import Settings
from fdjax.data.dataset import Dataset
from fdjax.errors import UserError
from fdjax.runs.folder import CameraModel
from fdjax.runs.record import package_versions
from fdjax.storage.threads import cores
from fdjax.training.flops import matrix_rate

_log = logging.getLogger(__name__)

_MAX_BATCH = 2048
_VIDEO_SECONDS = 4
# Three of them fill the memory of views, as training does.
_DEMONSTRATION_TICKS = 1400


@dataclass(frozen=True)
class Case:
    stage: Component
    config: str
    precision: Precision
    devices: int
    batch: int
    """On each device."""

    def __str__(self) -> str:
        return f"{self.stage}-{Path(self.config).stem}-{self.precision}-{self.devices}x{self.batch}"


@dataclass(frozen=True)
class Figures:
    items_per_second: float
    """Windows for `train` and `scorer`, else frames."""
    items: int
    seconds: Timing
    """For a call on that many `items`."""
    compile_seconds: float
    flops_per_second: float
    matrix_share: float
    """Of the devices' rate in a large matrix product."""
    device_bytes: int
    process_bytes: int
    """The most memory that the process has held on the host so far."""


@dataclass(frozen=True)
class Row(Case):
    figures: Figures | None
    """None if it does not fit into memory."""


@dataclass(frozen=True)
class Report:
    device: str
    cores: int
    versions: dict[str, str]
    matrix_rates: dict[str, float]
    """One device's FLOP/s in a large matrix product, by precision."""
    rows: tuple[Row, ...]


def bench(
    configs: Sequence[str] = (),
    *,
    stages: Sequence[Component] = STAGES,
    batches: Sequence[int] = (),
    precisions: Sequence[Precision] = (),
    devices: Sequence[int] = (),
    seconds: float = 2.0,
    trace: Path | None = None,
    overrides: Overrides | None = None,
) -> Report:
    """Time each combination for `seconds`. What is left empty takes the value that a run would have here.

    `trace` is a folder for the profiler's trace of one more call of each.
    """
    _check(stages, devices, seconds)
    plans = []
    for name in dict.fromkeys(configs or ["small"]):
        settings = bench_settings(name, overrides)
        cases = list(_cases(name, settings, stages, batches, precisions, devices or [local_mesh().size]))
        _check_cases(settings, cases)
        plans.append((settings, list(dict.fromkeys(cases))))
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="fdjax-bench-") as scratch:
        for settings, cases in plans:
            run = bench_run(Path(scratch, "run"), settings)
            rows += _measure(run, cases, Path(scratch, "video"), seconds, trace)
    rates: dict[str, float] = {row.precision: matrix_rate(row.precision) for row in rows}
    return Report(device_name(), cores(), package_versions(), rates, tuple(rows))


def bench_settings(config: str, overrides: Overrides | None = None) -> Settings:
    settings = load_settings(config, overrides)
    precision = auto_precision() if settings.compute.precision == "auto" else settings.compute.precision
    cameras = settings.data.cameras or (() if settings.data.features else ("wrist",))
    return override(settings, {"compute.precision": precision, "data.cameras": cameras})


def bench_run(folder: Path, settings: Settings) -> CameraModel:
    return untrained_run(
        folder, settings, offline_trunk(settings.trunk), demonstration_ticks=_DEMONSTRATION_TICKS
    )


def device_name() -> str:
    return platform.machine() + " CPU" if jax.default_backend() == "cpu" else jax.devices()[0].device_kind


def _check(stages: Sequence[Component], devices: Sequence[int], seconds: float) -> None:
    if not stages or not set(stages) <= set(STAGES):
        raise UserError(f"Give --stages some of {', '.join(STAGES)}.")
    if not 0 <= seconds < math.inf:
        raise UserError(f"--seconds is {seconds:g}. Give it 0 or more.")
    if not all(0 < count <= local_mesh().size for count in devices):
        raise UserError(
            f"--devices takes counts from 1 to {local_mesh().size}, which is all that JAX sees here. "
            "JAX_NUM_CPU_DEVICES=N splits a CPU into N."
        )


def _check_cases(settings: Settings, cases: Sequence[Case]) -> None:
    offline_trunk(settings.trunk)
    if settings.data.features or settings.detector not in ("world_model", "logpzo", "rnd"):
        raise UserError(
            "bench times a world_model, logpzo or rnd detector on cameras. Leave out data.features, and "
            "choose one of those."
        )
    if not all(0 < case.batch <= _MAX_BATCH for case in cases):
        raise UserError(f"bench takes 1 to {_MAX_BATCH} items on each device. Give such --batches.")
    if any(case.batch % settings.train.accumulate for case in cases if case.stage == "train"):
        raise UserError(
            f"Give --batches multiples of train.accumulate, which is {settings.train.accumulate}."
        )


def _cases(
    name: str,
    settings: Settings,
    stages: Sequence[Component],
    batches: Sequence[int],
    precisions: Sequence[Precision],
    devices: Sequence[int],
) -> Iterator[Case]:
    own: Precision = "bfloat16" if settings.compute.precision == "bfloat16" else "float32"
    pieces = settings.train.accumulate
    if "decode" in stages:
        yield Case("decode", name, (precisions or [own])[0], 1, 1)
    sizes: list[int | None] = [*batches] or [None]
    for precision, count, batch in product(precisions or [own], devices, sizes):
        share = max(settings.train.batch // count // pieces, 1) * pieces
        for stage in (stage for stage in STAGES[1:] if stage in stages):
            usual = share if stage == "train" else settings.compute.batch or default_batch()
            yield Case(stage, name, precision, count, usual if batch is None else batch)


def _measure(
    run: CameraModel, cases: Sequence[Case], video: Path, seconds: float, trace: Path | None
) -> Iterator[Row]:
    rig = None
    for case in cases:
        _log.info("Timing %s.", case)
        settings = override(run.settings, {"compute.precision": case.precision, "compute.batch": case.batch})
        whole = local_mesh()
        mesh = Mesh(whole.devices[: case.devices], whole.axis_names, axis_types=whole.axis_types)
        if rig is None or (rig.run.settings, rig.mesh) != (settings, mesh):
            rig = Rig(replace(run, settings=settings), mesh)
        try:
            figures = _figures(case, _workload(rig, case.stage, video), seconds, trace)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            figures = None
        yield Row(**vars(case), figures=figures)


def _workload(rig: Rig, stage: Component, video: Path) -> Workload:
    if stage != "decode":
        return getattr(rig, stage)
    if not video.is_dir():
        random_dataset(video, ["wrist"], 1, _VIDEO_SECONDS * FPS)
    return rig.decode(Dataset(video, rig.run.settings.data).episodes()[0])


def _figures(case: Case, work: Workload, seconds: float, trace: Path | None) -> Figures | None:
    # An accelerator refuses what does not fit. A host would kill the process.
    if (
        jax.default_backend() == "cpu"
        and work.device_bytes * case.devices > psutil.virtual_memory().available
    ):
        return None
    timing = race({case.stage: work.call}, seconds)[case.stage]
    if trace:
        with jax.profiler.trace(trace / str(case), create_perfetto_trace=True):
            elapsed(work.call)
    rate, peak = work.flops / timing.median, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # A CPU's devices share the cores that one of them had to itself.
    best = matrix_rate(case.precision) * (1 if jax.default_backend() == "cpu" else case.devices)
    return Figures(
        items_per_second=work.items / timing.median,
        items=work.items,
        seconds=timing,
        compile_seconds=work.compile_seconds,
        flops_per_second=rate,
        matrix_share=rate / best,
        device_bytes=work.device_bytes,
        process_bytes=peak * (1 if sys.platform == "darwin" else 1024),
    )
