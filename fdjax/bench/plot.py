"""Each stage's rate against the batch size."""

import math
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fdjax.bench.measure import Report, Row
from fdjax.bench.stages import UNITS
from fdjax.storage.files import atomic

_COLUMNS = 3


def write_plot(path: Path, report: Report) -> None:
    stages = [stage for stage in UNITS if any(row.stage == stage for row in report.rows)]
    labels = list(dict.fromkeys(map(_label, report.rows)))
    rows, columns = math.ceil(len(stages) / _COLUMNS), min(len(stages), _COLUMNS)
    # A file's name stays text, whatever dollar signs it has.
    with matplotlib.rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}):
        figure = Figure(figsize=(1 + 3.6 * columns, 0.6 + 3 * rows), dpi=120, layout="constrained")
        figure.suptitle(f"{report.device}, {report.cores} cores: median and quartiles")
        for place, stage in enumerate(stages, start=1):
            panel = figure.add_subplot(rows, columns, place)
            panel.set(title=stage, xlabel="batch on each device", ylabel=f"{UNITS[stage]} a second")
            _draw(panel, [row for row in report.rows if row.stage == stage], labels)
        with atomic(path) as partial:
            figure.savefig(partial, format=path.suffix[1:].lower())


def _draw(panel: Axes, rows: list[Row], labels: list[str]) -> None:
    batches = sorted({row.batch for row in rows})
    for colour, label in enumerate(labels):
        points = sorted(
            (
                batches.index(row.batch),
                *(it.items / s for s in (it.seconds.median, it.seconds.high, it.seconds.low)),
            )
            for row in rows
            if (it := row.figures) and _label(row) == label
        )
        if points:
            places, rates, lowest, highest = zip(*points, strict=True)
            panel.plot(places, rates, "o-", color=f"C{colour}", label=label)
            panel.vlines(places, lowest, highest, color=f"C{colour}")
    panel.set_xticks(range(len(batches)), map(str, batches))
    panel.set_ylim(0, 1.3 * panel.get_ylim()[1])
    if panel.lines:
        panel.legend(fontsize="x-small")


def _label(row: Row) -> str:
    return f"{row.config}, {row.precision}, {row.devices} device{'s' * (row.devices > 1)}"
