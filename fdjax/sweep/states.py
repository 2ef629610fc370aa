"""Where each point of a sweep stands, and stopping those that have not ended."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fdjax.sweep import slurm
from fdjax.sweep.figures import Figures
from fdjax.sweep.folder import Point, PointResult, SweepFolder, SweepPlan, Ticket, held, load

State = Literal["not started", "queued", "running", "finished", "failed", "cancelled", "stopped"]
"""stopped: its process ended without an outcome, as after Ctrl-C, a kill or a lost node."""

_TAIL_BYTES, _TAIL_LINES = 2000, 4


@dataclass(frozen=True)
class PointStatus:
    point: Point
    run: Path
    state: State
    detail: str = ""
    """The error of a failed point, the end of a stopped one's log, or why Slurm keeps one waiting."""
    log: Path | None = None
    slurm_id: str | None = None
    figures: Figures = field(default_factory=dict)


@dataclass(frozen=True)
class Status:
    folder: Path
    plan: SweepPlan
    points: tuple[PointStatus, ...]

    def having(self, *states: State) -> list[PointStatus]:
        return [item for item in self.points if item.state in states]


def status(out: str | Path) -> Status:
    """Of the sweep that was last started in the folder `out`."""
    folder = SweepFolder(Path(out))
    return survey(folder, folder.read_plan(), held(folder.lock))


def cancel(out: str | Path) -> int:
    """Stop the queued and running jobs, and return their number. Starting the sweep again resumes them."""
    folder = SweepFolder(Path(out))
    folder.read_plan()
    tickets = folder.tickets()
    jobs = active_jobs(folder, tickets, held(folder.lock))
    for job in jobs:
        folder.cancellation(job).touch()
    slurm.cancel([tickets[job] for job in jobs])
    return len(jobs)


def survey(folder: SweepFolder, plan: SweepPlan, launching: bool) -> Status:
    """`launching`: whether another command is working through the local jobs."""
    tickets = folder.tickets()
    # Before the outcomes are read, so that a job which ends in between does not count as stopped.
    active = active_jobs(folder, tickets, launching)
    points = (_status(folder, point, tickets.get(point.job), active.get(point.job)) for point in plan.points)
    return Status(folder.path, plan, tuple(points))


def active_jobs(
    folder: SweepFolder, tickets: dict[str, Ticket], launching: bool
) -> dict[str, tuple[State, str]]:
    unfinished = {
        job: ticket
        for job, ticket in tickets.items()
        if not all(folder.outcome(point).is_file() for point in ticket.points)
    }
    queue = slurm.queue(unfinished.values())
    active: dict[str, tuple[State, str]] = {}
    for job, ticket in unfinished.items():
        if ticket.slurm_id in queue:
            started, reason = queue[ticket.slurm_id]
            active[job] = ("running", "") if started else ("queued", reason)
        elif ticket.array is None and held(folder.worker_lock(job)):
            active[job] = "running", ""
        elif ticket.waiting and launching and not folder.cancellation(job).exists():
            active[job] = "queued", ""
    return active


def _tail(log: Path) -> str:
    if not log.is_file():
        return ""
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])


def _status(
    folder: SweepFolder, point: Point, ticket: Ticket | None, activity: tuple[State, str] | None
) -> PointStatus:
    outcome, run = load(folder.outcome(point.name), PointResult), folder.run(point.job)
    log, slurm_id = (folder.path / ticket.log, ticket.slurm_id) if ticket else (None, None)
    if outcome:
        state: State = "finished" if outcome.error is None else "failed"
        return PointStatus(point, run, state, outcome.error or "", log, slurm_id, outcome.figures)
    if ticket is None or point.name not in ticket.points:
        return PointStatus(point, run, "not started")
    if activity:
        return PointStatus(point, run, *activity, log, slurm_id)
    if folder.cancellation(point.job).exists():
        return PointStatus(point, run, "cancelled", "", log, slurm_id)
    return PointStatus(point, run, "stopped", _tail(folder.path / ticket.log), log, slurm_id)
