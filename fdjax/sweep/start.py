"""Starting a sweep, or what is left of it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from fdjax.config.loading import Overrides
from fdjax.errors import UserError
from fdjax.storage.bucket import local_output
from fdjax.sweep import local
from fdjax.sweep import slurm as cluster
from fdjax.sweep.file import read_sweep
from fdjax.sweep.folder import Job, SweepFolder, SweepPlan, default_folder, held, store
from fdjax.sweep.states import Status, active_jobs, survey

_log = logging.getLogger(__name__)


def launch(
    file: str | Path,
    out: str | Path | None = None,
    *,
    slurm: bool = False,
    dry_run: bool = False,
    overrides: Overrides | None = None,
    **keys: object,
) -> Status:
    """Validate every point, then run those that are neither finished nor under way.

    It returns when they have ended or, with `slurm`, once they are queued. A `dry_run` only validates.
    `keys` such as `train` and `dev` replace the file's; `overrides` set settings for every point.
    """
    sweep = read_sweep(Path(file), keys, overrides or {})
    folder = SweepFolder(local_output(out or default_folder(file)).absolute())
    folder.check_usable()
    if slurm:
        cluster.check(folder, sweep.slurm)
    # Only from here on is JAX needed, which `status`, `cancel` and `collect` do without.
    from fdjax.sweep.planning import plan_jobs

    plan, jobs = plan_jobs(sweep, max(sweep.slurm.gpus, 1) if slurm else local.device_count())
    if dry_run:
        return survey(folder, plan, held(folder.lock))
    if slurm:
        cluster.require("sbatch")
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.lock, timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another command is running the sweep in {folder.path}. Wait for it, or stop it with --cancel."
        ) from None
    try:
        left = _prepare(folder, plan, jobs)
        if slurm and left:
            cluster.submit(folder, left, sweep.slurm)
        elif left:
            local.run(folder, left)
    finally:
        lock.release()
    return survey(folder, plan, launching=False)


def _prepare(folder: SweepFolder, plan: SweepPlan, jobs: Sequence[Job]) -> list[Job]:
    """Store the plan, and the jobs that have work left, cleared of their last attempt."""
    busy = active_jobs(folder, folder.tickets(), launching=False)
    finished = {item.point.name for item in survey(folder, plan, launching=False).having("finished")}
    store(folder.plan, plan)
    left = []
    for job in jobs:
        points = tuple(point for point in job.points if point.name not in finished)
        if points and job.name not in busy:
            left.append(job.model_copy(update={"points": points}))
            store(folder.job(job.name), left[-1])
            outcomes = (folder.outcome(point.name) for point in points)
            for path in (*outcomes, folder.ticket(job.name), folder.cancellation(job.name)):
                path.unlink(missing_ok=True)
    _log.info("Starting %d of %d jobs; the others are finished or under way.", len(left), len(jobs))
    return left
