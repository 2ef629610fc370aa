"""results.png: the ranking, and the ranking figure against each varied setting."""

import math
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from fdjax.storage.files import atomic
from fdjax.sweep.points import shown

_RANKED = 25
_COLUMNS = 3
_LABEL_WIDTH = 60
_LOG_RATIO = 20
_TICKS = 6
_STYLE: Any = {
    # Users' text stays text, whatever dollar signs it has.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "font.size": 9,
}


class Entry(NamedTuple):
    label: str
    values: dict[str, Any]
    samples: list[float]
    """One for each seed."""


def write_plot(path: Path, entries: Sequence[Entry], figure_name: str) -> None:
    """`entries` come best first."""
    best, settings, title = entries[:_RANKED], list(entries[0].values), figure_name.replace("_", " ")
    labels = [textwrap.fill(entry.label, _LABEL_WIDTH, max_lines=3) for entry in best]
    rows, columns = math.ceil(len(settings) / _COLUMNS), min(len(settings), _COLUMNS)
    heights = [1.2 + len(best) * (0.12 + 0.16 * max(len(text.splitlines()) for text in labels)), 2.4 * rows]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, sum(heights)), dpi=130, layout="constrained")
        parts: Any = figure.subfigures(2, height_ratios=heights) if settings else [figure]
        ranking = parts[0].add_subplot()
        for place, entry in enumerate(best):
            ranking.plot(entry.samples, [place] * len(entry.samples), "|", color="gray", markersize=9)
            ranking.plot(statistics.fmean(entry.samples), place, "o", color="C0")
        ranking.set_yticks(range(len(best)), labels)
        ranking.set(ylim=(len(best) - 0.5, -0.5), xlabel=f"{title} (dot: mean; ticks: seeds)")
        ranking.set_title(f"The best {len(best)} of {len(entries)} on the development split", loc="left")
        for index, name in enumerate(settings):
            panel = parts[1].add_subplot(rows, columns, index + 1)
            _against(panel, [entry.values[name] for entry in entries], entries)
            panel.set(xlabel=name, ylabel="" if index % columns else title)
        with atomic(path) as partial:
            figure.savefig(partial, format="png")


def _against(panel: Axes, values: list[Any], entries: Sequence[Entry]) -> None:
    if not all(type(value) in (int, float) for value in values):
        values = [textwrap.fill(shown(value), 16) for value in values]
        panel.margins(x=0.3)
    elif 0 < min(values) * _LOG_RATIO <= max(values):
        panel.set_xscale("log")
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(values) < 300 * min(values) else (1,)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params(axis="x", which="minor", labelbottom=False)
    elif len(set(values)) <= _TICKS:
        panel.set_xticks(sorted(set(values)))
    panel.plot(values, [statistics.fmean(entry.samples) for entry in entries], "o", color="C0", alpha=0.7)
