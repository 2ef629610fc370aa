"""`fdjax bench`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from rich.filesize import decimal

from fdjax.bench.stages import STAGES, UNITS, Component
from fdjax.cli.arguments import Overrides
from fdjax.cli.output import print_json, print_table
from fdjax.config.compute import Precision
from fdjax.errors import UserError

if TYPE_CHECKING:
    from fdjax.bench.measure import Row

_HEADER = ("Stage", "Config", "Precision", "Batch", "A second (quartiles)", "Compile", "GFLOP/s", "Share")
_MEMORY = ("Device", "Process")
_PICTURES = (".png", ".svg", ".pdf")


@dataclass
class Bench:
    """Time each stage on this machine, with random weights and made-up data. Takes any --section.setting."""

    config: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME|FILE ...")] = ()
    """Presets or YAML files. Default: small."""
    stages: tuple[Component, ...] = STAGES
    """pixels is the whole way from resized frames to scores."""
    batches: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N ...")] = ()
    """Items on each device. Default: the config's."""
    precisions: tuple[Precision, ...] = ()
    """Default: the config's."""
    devices: Annotated[tuple[int, ...], tyro.conf.arg(metavar="N ...")] = ()
    """Counts of this host's devices. Default: all of them."""
    seconds: float = 2.0
    """How long to time each row. It gets three calls at least."""
    json: bool = False
    """Print JSON in place of the table."""
    plot: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """Also draw the rates into this .png, .svg or .pdf file."""
    trace: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Also write a profiler trace of each row, for Perfetto or XProf."""

    def __call__(self, overrides: Overrides) -> None:
        if self.plot and (self.plot.suffix.lower() not in _PICTURES or self.plot.is_dir()):
            raise UserError(f"Give --plot a file whose name ends in {', '.join(_PICTURES)}.")
        if self.trace:
            self.trace.mkdir(parents=True, exist_ok=True)
        from fdjax.bench.measure import bench
        from fdjax.bench.plot import write_plot

        report = bench(
            self.config,
            stages=self.stages,
            batches=self.batches,
            precisions=self.precisions,
            devices=self.devices,
            seconds=self.seconds,
            trace=self.trace,
            overrides=overrides,
        )
        if self.json:
            print_json(report)
        else:
            print(f"{report.device}, {report.cores} cores, jax {report.versions['jax']}.")
            for precision, rate in report.matrix_rates.items():
                print(
                    f"Share is of a large matrix product: {rate / 1e9:,.0f} GFLOP/s a device in {precision}."
                )
            print_table((*_HEADER, *_MEMORY), map(_cells, report.rows))
        if self.plot:
            write_plot(self.plot, report)


def _cells(row: "Row") -> list[str]:
    on_device = row.stage != "decode"
    case = [
        row.stage,
        row.config,
        *((row.precision, f"{row.devices} x {row.batch}") if on_device else ("", "")),
    ]
    if (figures := row.figures) is None:
        return [*case, "out of memory"]
    rate, low, high = (
        _number(figures.items / seconds)
        for seconds in (figures.seconds.median, figures.seconds.high, figures.seconds.low)
    )
    device = [
        f"{figures.compile_seconds:.1f} s",
        _number(figures.flops_per_second / 1e9),
        f"{figures.matrix_share:.0%}",
        decimal(figures.device_bytes),
    ]
    rates = f"{rate} {UNITS[row.stage]} ({low}-{high})"
    return [*case, rates, *(device if on_device else [""] * len(device)), decimal(figures.process_bytes)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
