"""Locks in a bucket. Each is an empty file that names its holder, and lapses unless it is renewed."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fdjax.storage.bucket import Blob, BucketFolder
from fdjax.storage.files import StorageError

LEASE_SECONDS = 60.0
"""How long a lock outlasts a process that was killed."""

# Shares of that time. The holder gives up early, to allow for a request on its way and for unequal clocks.
_TRUSTED, _RENEW_AFTER, _RETRY_AFTER, _PATIENCE = 5 / 6, 1 / 4, 1 / 30, 1 / 6


def lapsed(lock: Blob) -> bool:
    """Whether its process has stopped renewing it."""
    return time.time() - lock.written > LEASE_SECONDS


class Lease:
    """One holder's claim to a lock. Once lost it stays lost, even if the lock is renewed after all."""

    def __init__(self, bucket: BucketFolder, name: str) -> None:
        self._bucket, self._name, self._holder = bucket, name, uuid.uuid4().hex
        self._generation, self._renewed, self._loss = 0, _now(), ""

    def loss(self) -> str:
        """How it was lost, as far as is known without asking the bucket; empty if it was not."""
        age = max(now - then for now, then in zip(_now(), self._renewed, strict=True))
        if not self._loss and age > _TRUSTED * LEASE_SECONDS:
            self._loss = "it was not renewed in time, as when the network fails or the process is suspended"
        return self._loss

    def confirm(self) -> None:
        """Raise unless the bucket says that the lock is this holder's, and it is not about to lapse."""
        self._is_mine(self._bucket.find(self._name, guard=self._raise_if_lost))
        self._raise_if_lost()

    def take(self) -> bool:
        """Without waiting."""
        lock = self._bucket.write_empty(self._name, 0, self._holder) or self._bucket.find(self._name)
        if lock is None or (lock.holder != self._holder and lapsed(lock)):
            generation = lock.generation if lock else 0
            self._renewed = _now()
            lock = self._bucket.write_empty(self._name, generation, self._holder)
        if lock is None or lock.holder != self._holder:
            return False
        self._generation = lock.generation
        return True

    def renew_until(self, done: threading.Event) -> None:
        """Goes on after a late renewal, since a cache's users and claims are better late than absent."""
        pause, patience = _RENEW_AFTER, _PATIENCE * LEASE_SECONDS
        while not done.wait(pause * LEASE_SECONDS):
            began, pause = _now(), _RETRY_AFTER
            with suppress(StorageError):
                if lock := self._bucket.write_empty(self._name, self._generation, self._holder, patience):
                    self.loss()  # A gap must be noted before the renewal hides it.
                    self._renewed, pause = began, _RENEW_AFTER
                else:
                    # It may have been an earlier renewal, whose answer never came, that changed the file.
                    lock = self._bucket.find(self._name, patience=patience)
                if not (self._is_mine(lock) and lock):
                    return
                self._generation = lock.generation

    def release(self) -> None:
        """Leaves a successor's lock alone. One that cannot be deleted lapses."""
        with suppress(StorageError):
            self._bucket.delete(self._name, self._generation, patience=_PATIENCE * LEASE_SECONDS)

    def _is_mine(self, lock: Blob | None) -> bool:
        if lock and lock.holder == self._holder:
            return True
        self._loss = self._loss or ("another process took it over" if lock else "it was deleted")
        return False

    def _raise_if_lost(self) -> None:
        if loss := self.loss():
            raise StorageError(
                f"This command lost its lock on {self._bucket}: {loss}. It has stopped writing there. "
                "Run it again once no other process is writing there."
            )


@contextmanager
def leased(bucket: BucketFolder, name: str) -> Iterator[Lease | None]:
    """Try for a lock, without waiting; None if another has it. A thread renews it until the block ends."""
    lease = Lease(bucket, name)
    if not lease.take():
        yield None
        return
    done = threading.Event()
    thread = threading.Thread(target=lease.renew_until, args=(done,), daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        done.set()
        thread.join()
        lease.release()


def _now() -> tuple[float, float]:
    """By two clocks: the monotonic one stops while the machine sleeps, and the other can be set back."""
    return time.monotonic(), time.time()
