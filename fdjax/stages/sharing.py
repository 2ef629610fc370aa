"""Work that processes with one cache split among themselves, be they one run's hosts or separate runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from fdjax.cluster import hosts, preemption
from fdjax.progress_bar import track
from fdjax.storage.cache import FileCache
from fdjax.storage.files import digest

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOOKS = 0.5


def pieces(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def share_out(cache: FileCache, jobs: dict[str, Item], work: Callable[[Item], object], title: str) -> None:
    """Call `work` on every job, never while another process is at the same one. It skips what it finds done.

    Each process thus ends up having seen all jobs, whether the cache is shared or its own.
    """
    keys = list(jobs)
    first = len(keys) * hosts.index() // hosts.count()

    def done(waiting: list[str]) -> Iterator[str]:
        while waiting:
            taken = []
            for key in waiting:
                preemption.check()
                # No entry has this name, so the claim is a mere lock.
                with cache.claim(digest("job", key)) as mine:
                    if mine:
                        work(jobs[key])
                if mine:
                    yield key
                else:
                    taken.append(key)
            time.sleep(_SECONDS_BETWEEN_LOOKS if taken else 0)
            waiting = taken

    for _ in track(done(keys[first:] + keys[:first]), title, len(keys)):
        pass


@contextmanager
def in_turn(cache: FileCache, key: str) -> Iterator[bool]:
    """Wait while another process makes the entry. Gives whether it is still to be made, by this one."""
    while key not in cache:
        with cache.claim(key) as mine:
            if mine:
                yield True
                return
        preemption.check()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    yield False


def own_places(batch: int) -> range:
    """This host's part of a batch."""
    return range(batch * hosts.index() // hosts.count(), batch * (hosts.index() + 1) // hosts.count())
