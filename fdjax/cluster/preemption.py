"""SIGTERM and Slurm's warning: stop where nothing is lost, and go back into the queue."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.sharding import Mesh

from fdjax.cluster import hosts
from fdjax.cluster.devices import AXIS, SPLIT, WHOLE, over_devices, place

_log = logging.getLogger(__name__)

STATUS = os.EX_TEMPFAIL
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SLURM_SECONDS = 60
_received: list[int] = []


class Preempted(SystemExit):
    """The work has stopped on request, and the same command resumes it. Uncaught, it exits with 75."""

    def __init__(self, kept: str) -> None:
        super().__init__(STATUS)
        self.kept = kept


def requested() -> bool:
    return bool(_received)


def check() -> None:
    """For the places between pieces of work that are stored as they finish."""
    if requested():
        raise Preempted("What was finished is stored")


def vote(mesh: Mesh) -> Callable[[], bool]:
    """Makes the question whether any host was asked to stop. All must put it at the same steps."""
    if not mesh.is_multi_process:
        return requested
    # Between the devices, since it is asked too often for the coordinator to carry it.
    tally = over_devices(lambda flags: jax.lax.psum(flags, AXIS), mesh, WHOLE, given=SPLIT)
    ballots = [place(np.full(len(mesh.local_devices), flag, np.int32), SPLIT, mesh) for flag in (0, 1)]

    def anyone() -> bool:
        return bool(np.asarray(tally(ballots[requested()])).any())

    # The first collective connects the hosts, and does not wait long for a late one.
    hosts.barrier("the first collective")
    anyone()
    return anyone


@contextmanager
def guard() -> Iterator[None]:
    """Within, a signal only asks to stop. The outermost guard reports the stop and requeues the job."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _note:
        yield
        return
    before = {number: signal.signal(number, _note) for number in _SIGNALS}
    try:
        yield
        # Whatever the caller does next must not outlive the signal.
        check()
    except Preempted as stop:
        _log.warning("Stopped by a signal. %s, and the same command resumes from there.", stop.kept)
        hosts.once("requeue", _requeue)
        raise
    finally:
        _received.clear()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _note(number: int, _: object) -> None:
    _received.append(number)


def _requeue() -> None:
    """Only a job that still runs. scancel sends SIGTERM too, and a requeue would revive its job; one that
    Slurm has preempted is requeued by Slurm.
    """
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        # The plain id of an array's last task stands for the whole array.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        if _slurm("squeue", "--noheader", "--format=%T", f"--jobs={job}") == "RUNNING":
            _log.warning("Requeueing job %s.", job)
            _slurm("scontrol", "requeue", job)
    except (OSError, subprocess.SubprocessError) as error:
        reason = getattr(error, "stderr", None) or error
        _log.warning("Slurm did not requeue job %s (%s). Submit it again.", job, str(reason).strip())


def _slurm(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_SLURM_SECONDS)
    return done.stdout.strip()
