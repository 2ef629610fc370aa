"""Where the monitor's work runs: in the caller's thread, or in order in a thread of its own."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

import torch

_POLL_SECONDS = 0.05


class Worker:
    def __init__(self, threads: int) -> None:
        """`threads` is how many torch may use there; with 0, jobs run in the caller's thread."""
        self._threads = threads
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread = self._started() if threads else None

    @property
    def alive(self) -> bool:
        return self._thread is None or self._thread.is_alive()

    def submit(self, job: Callable[[], object]) -> None:
        if self._thread is None:
            job()
        else:
            self._jobs.put(job)

    def revive(self) -> None:
        if not self.alive:
            self._thread = self._started()

    def wait(self, timeout: float) -> bool:
        """Whether all that was submitted is done within `timeout` seconds."""
        done = threading.Event()
        self.submit(done.set)
        while self.alive and timeout > 0 and not done.wait(min(timeout, _POLL_SECONDS)):
            timeout -= _POLL_SECONDS
        return done.is_set()

    def stop(self, timeout: float) -> None:
        """After all that was submitted."""
        if self._thread is not None:
            self._jobs.put(None)
            if self._thread is not threading.current_thread():
                self._thread.join(timeout)

    def _started(self) -> threading.Thread:
        ready = threading.Event()
        thread = threading.Thread(target=self._run, args=(ready,), name="fdjax monitor", daemon=True)
        thread.start()
        ready.wait()
        return thread

    def _run(self, ready: threading.Event) -> None:
        try:
            _limit_this_thread(self._threads)
        finally:
            ready.set()
        for job in iter(self._jobs.get, None):
            job()
            del job


def _limit_this_thread(threads: int) -> None:
    """torch's threads wait for each other by spinning, and crawl when the policy takes one of their cores.

    Setting the count sets the caller's own and the default for later threads; another thread puts that back.
    """
    default = torch.get_num_threads()
    torch.set_num_threads(threads)
    restore = threading.Thread(target=torch.set_num_threads, args=(default,))
    restore.start()
    restore.join()
