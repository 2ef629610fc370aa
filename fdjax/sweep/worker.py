"""The process of one job: train its run, then measure its points. Slurm and a local sweep start it alike."""

import logging
import os
import select
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fdjax.cluster import preemption
from fdjax.commands.train import train
from fdjax.config.loading import flatten
from fdjax.errors import UserError
from fdjax.storage.files import read_json
from fdjax.sweep.folder import Job, Point, PointResult, SweepFolder, store
from fdjax.sweep.measure import measure

_log = logging.getLogger("fdjax")

_SECONDS_BETWEEN_LOOKS = 0.5


def work(folder: SweepFolder, job: Job) -> bool:
    """Leave an outcome for each point, unless told to stop. Returns whether all of them finished."""
    points = [point for point in job.points if not folder.outcome(point.name).is_file()]
    run, failed = folder.run(job.name), list[Point]()

    @contextmanager
    def blaming(culprits: Sequence[Point]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            expected = isinstance(error, UserError)
            message = str(error) if expected else f"{type(error).__name__}: {error}"
            _log.error("Failed: %s", message, exc_info=not expected)
            for point in culprits:
                store(folder.outcome(point.name), PointResult(error=message))
            failed.extend(culprits)

    with preemption.guard(), blaming(points):
        trained = train(
            job.data.train,
            run,
            config=job.settings.preset,
            episodes=job.data.episodes,
            init=job.data.init,
            plugins=job.data.plugins,
            labels=job.data.labels or None,
            overrides=flatten(job.settings.model_dump()),
        )
        for point in points:
            preemption.check()
            with blaming([point]):
                store(folder.outcome(point.name), PointResult(figures=measure(trained, job, point)))
    return not failed


def _stop_when_unwanted(cancellation: Path) -> None:
    """A local job's scancel. Its input closes when the command that started it ends, however that ends."""
    while not cancellation.exists():
        if select.select([sys.stdin], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
            break
    os.kill(os.getpid(), signal.SIGTERM)


def _main(path: str, name: str) -> int:
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    _log.setLevel(logging.INFO)
    folder = SweepFolder(Path(path))
    if "SLURM_JOB_ID" not in os.environ:
        threading.Thread(target=_stop_when_unwanted, args=[folder.cancellation(name)], daemon=True).start()
    with FileLock(folder.worker_lock(name)):
        job = Job.model_validate(read_json(folder.job(name)))
        os.chdir(job.directory)
        return 0 if work(folder, job) else 1


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
