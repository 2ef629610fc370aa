"""Jobs as one Slurm array. Their states come from squeue, which needs no accounting database."""

import io
import os
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Collection, Sequence
from contextlib import redirect_stderr

import submitit

from fdjax.errors import UserError
from fdjax.sweep.file import Resources
from fdjax.sweep.folder import Job, SweepFolder, Ticket, store

_WARNING_SECONDS = 120
_SHORTEST_MINUTES = 5


def check(folder: SweepFolder, resources: Resources) -> None:
    if re.search(r"""[%'"\\#]""", str(folder.path)) or not str(folder.path).isprintable():
        raise UserError(
            f"Slurm cannot write logs under {str(folder.path)!r}. Give --out a path without %, #, quotes, "
            "backslashes and line breaks."
        )
    if resources.minutes < _SHORTEST_MINUTES:
        raise UserError(
            f"slurm.minutes is {resources.minutes}, so a job would be told to stop as it starts. Give it at "
            f"least {_SHORTEST_MINUTES}."
        )


def submit(folder: SweepFolder, jobs: Sequence[Job], resources: Resources) -> None:
    require("sbatch")
    array = f"fdjax-{uuid.uuid4().hex[:8]}"
    gpus = ":".join(filter(None, [resources.gpu_type, str(resources.gpus)])) if resources.gpus else None
    executor = submitit.SlurmExecutor(folder.path / "slurm")
    executor.update_parameters(
        job_name=array,
        time=resources.minutes,
        # One task that drives all the node's GPUs.
        ntasks_per_node=1,
        gres=gpus and f"gpu:{gpus}",
        cpus_per_task=resources.cpus,
        # Some versions of srun do not inherit it.
        srun_args=[f"--cpus-per-task={resources.cpus}"],
        mem=resources.memory_gb and f"{round(resources.memory_gb * 1024)}M",
        array_parallelism=resources.at_once,
        signal_delay_s=_WARNING_SECONDS,
        # Slurm ends a job's steps along with its script, so the script must outlast the save.
        setup=["trap : TERM"],
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters={"requeue": True}
        | resources.model_dump(
            include={"partition", "account", "qos", "constraint", "reservation", "exclude"}, exclude_none=True
        ),
    )
    commands = [folder.command(job.name) for job in jobs]
    # A job that submits must not pass on its own allocation, but the user's defaults stay.
    defaults = {
        name: value for name, value in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))
    }
    try:
        # submitit prints sbatch's complaint as well as raising it.
        with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
            os.environ.update(defaults)
            # The worker replaces submitit's process, whose signal handlers would swallow SIGTERM.
            queued = executor.map_array(os.execv, [sys.executable] * len(jobs), commands)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(
            f"Slurm refused the sweep: {' '.join(str(error).split())}. Check the `slurm` section of the file."
        ) from None
    for job, entry in zip(jobs, queued, strict=True):
        log = entry.paths.stdout.relative_to(folder.path)
        store(
            folder.ticket(job.name),
            Ticket(points=job.point_names, log=log, array=array, slurm_id=entry.job_id),
        )


def queue(tickets: Collection[Ticket]) -> dict[str | None, tuple[bool, str]]:
    """For each job that has not ended, by its id: whether it has a node, and else why it waits."""
    arrays = sorted({ticket.array for ticket in tickets if ticket.array})
    if not arrays:
        return {}
    listing = _call(
        "squeue", "--all", "--noheader", "--array", f"--name={','.join(arrays)}", "--format=%i %T %r"
    )
    rows = (line.split(maxsplit=2) for line in listing.splitlines())
    return {number: (state != "PENDING", reason) for number, state, reason in rows}


def cancel(tickets: Collection[Ticket]) -> None:
    for array in sorted({ticket.array for ticket in tickets if ticket.array}):
        _call("scancel", f"--name={array}")


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise UserError(f"There is no {program} here. Run this command on a login node of the Slurm cluster.")


def _call(program: str, *arguments: str) -> str:
    require(program)
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(program.upper())}
    done = subprocess.run([program, *arguments], capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise UserError(f"{program} failed: {' '.join(done.stderr.split())}. Try again when Slurm answers.")
    return done.stdout
