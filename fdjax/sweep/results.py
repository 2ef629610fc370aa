"""A sweep's finished points, averaged over seeds and ranked."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa

from fdjax.errors import UserError
from fdjax.progress.table_files import write_table
from fdjax.storage.files import digest
from fdjax.sweep.figures import FIGURES, RankBy, measure_of, ranking_order
from fdjax.sweep.plot import Entry, write_plot
from fdjax.sweep.points import label, shown
from fdjax.sweep.states import PointStatus, Status, status


@dataclass(frozen=True)
class Group:
    """The points that differ only in their seed."""

    case: str
    values: dict[str, Any]
    points: tuple[PointStatus, ...]

    def samples(self, figure: str) -> list[float]:
        return [value for item in self.points if (value := item.figures.get(figure)) is not None]

    def mean(self, figure: str) -> float | None:
        return statistics.fmean(samples) if (samples := self.samples(figure)) else None

    def deviation(self, figure: str) -> float | None:
        return statistics.stdev(samples) if len(samples := self.samples(figure)) > 1 else None

    @property
    def finished(self) -> int:
        return sum(item.state == "finished" for item in self.points)


@dataclass(frozen=True)
class Results:
    status: Status
    figures: tuple[str, ...]
    """Those that any point has. The first is the one that ranks."""
    ranking: tuple[Group, ...]
    """The best first. Groups without a finished point are left out."""
    csv_path: Path
    plot_path: Path


def collect(out: str | Path, rank_by: str | None = None) -> Results:
    """Rank what has finished in the folder `out`, and write results.csv and results.png there."""
    found = status(out)
    measure = measure_of(found.plan.rank_by)
    choices = [name for name in get_args(RankBy) if measure_of(name) == measure]
    if rank_by not in (None, *choices):
        raise UserError(
            f"This sweep can be ranked by {', '.join(choices)}. To rank by {rank_by}, start it again with "
            "--rank-by, which reuses its runs."
        )
    finished, order = found.having("finished"), ranking_order(rank_by or found.plan.rank_by)
    if not finished:
        raise UserError(f"No point in {out} has finished, so there is nothing to rank. See --status.")
    names = dict.fromkeys([*order, *FIGURES[measure]])
    figures = tuple(name for name in names if any(item.figures.get(name) is not None for item in finished))
    groups = sorted(
        _groups(found),
        key=lambda group: [math.inf if (mean := group.mean(name)) is None else -mean for name in order],
    )
    ranking = tuple(group for group in groups if group.finished)
    results = Results(found, figures, ranking, found.folder / "results.csv", found.folder / "results.png")
    write_table(results.csv_path, _table(groups, list(names)))
    entries = [
        Entry(label(group.case, group.values) or "all seeds", group.values, samples)
        for group in ranking
        if (samples := group.samples(figures[0]))
    ]
    write_plot(results.plot_path, entries, figures[0])
    return results


def _groups(found: Status) -> list[Group]:
    axes = [name for name in found.plan.axes if name != "seed"]
    members: dict[str, list[PointStatus]] = defaultdict(list)
    for item in found.points:
        members[digest(item.point.case, [item.point.values[name] for name in axes])].append(item)
    return [
        Group(items[0].point.case, {name: items[0].point.values[name] for name in axes}, tuple(items))
        for items in members.values()
    ]


def _table(groups: Sequence[Group], figures: Sequence[str]) -> pa.Table:
    """A row for each point, under its group's rank."""
    return pa.Table.from_pylist(
        [
            {
                "rank": rank if item.state == "finished" else None,
                **({"case": group.case} if group.case else {}),
                **{name: shown(value) for name, value in item.point.values.items()},
                **{name: item.figures.get(name) for name in figures},
                "state": item.state,
                "run": str(item.run),
                "error": item.detail if item.state in ("failed", "stopped") else None,
            }
            for rank, group in enumerate(groups, start=1)
            for item in group.points
        ]
    )
