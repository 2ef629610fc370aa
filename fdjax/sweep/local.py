"""Jobs on this machine, one after another. Each has its own process, so that a crash ends only that job."""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from fdjax.errors import UserError
from fdjax.sweep.folder import Job, SweepFolder, Ticket, store
from fdjax.sweep.points import label

_log = logging.getLogger(__name__)


def device_count() -> int:
    """Asks another process, since this one would keep the accelerators from the jobs."""
    probe = [sys.executable, "-c", "import jax; print(jax.device_count())"]
    done = subprocess.run(probe, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"JAX does not start here. Repair its installation: {done.stderr.strip()[-300:]}")
    return int(done.stdout.split()[-1])


def run(folder: SweepFolder, jobs: Sequence[Job]) -> None:
    for job in jobs:
        _write_ticket(folder, job, waiting=True)
    for number, job in enumerate(jobs, start=1):
        if folder.cancellation(job.name).exists():
            continue
        first, log = job.points[0], folder.log(job.name)
        _log.info("Job %d of %d: %s. Log: %s", number, len(jobs), label(first.case, first.values), log)
        _work(folder.command(job.name), log)
        _write_ticket(folder, job, waiting=False)


def _write_ticket(folder: SweepFolder, job: Job, waiting: bool) -> None:
    log = folder.log(job.name).relative_to(folder.path)
    store(folder.ticket(job.name), Ticket(points=job.point_names, log=log, waiting=waiting))


def _work(command: Sequence[str], log: Path) -> None:
    # Within an allocation, a job that is told to stop would requeue that allocation.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    with log.open("a", encoding="utf-8") as file:
        # In a session of its own, Ctrl-C reaches it only as the end of its input, at which it saves.
        worker = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=environment, start_new_session=True
        )
        try:
            worker.wait()
        finally:
            worker.communicate()
        if worker.returncode < 0:
            print(f"The process was ended by signal {-worker.returncode}.", file=file)
