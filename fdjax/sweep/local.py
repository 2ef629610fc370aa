"""Jobs on this machine, one after another. Each has its own process, so that a crash ends only that job."""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence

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
    logs = {job.name: folder.job(job.name).with_name("log.txt") for job in jobs}
    for job in jobs:
        store(
            folder.ticket(job.name),
            Ticket(points=job.point_names, log=logs[job.name].relative_to(folder.path)),
        )
    # Within an allocation, a job that is told to stop would requeue that allocation.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
    for number, job in enumerate(jobs, start=1):
        if folder.cancellation(job.name).exists():
            continue
        first = job.points[0]
        _log.info(
            "Job %d of %d: %s. Log: %s", number, len(jobs), label(first.case, first.values), logs[job.name]
        )
        with logs[job.name].open("a", encoding="utf-8") as log:
            # In a session of its own, Ctrl-C reaches it only as the request to save and stop.
            worker = subprocess.Popen(
                folder.command(job.name), stdout=log, stderr=log, env=environment, start_new_session=True
            )
            try:
                worker.wait()
            finally:
                worker.terminate()
                worker.wait()
            if worker.returncode < 0:
                print(f"The process was killed by signal {-worker.returncode}.", file=log)
