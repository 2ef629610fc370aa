"""A command as a cluster's job."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fdjax.cluster import hosts, preemption
from fdjax.config.training import Launch


@contextmanager
def job(launch: Launch | None = None) -> Iterator[None]:
    """Join the other hosts, share their fate, and own the signals. It may be nested."""
    hosts.join(launch)
    with hosts.together(), preemption.guard(), _only_the_leader_logs():
        yield


@contextmanager
def _only_the_leader_logs() -> Iterator[None]:
    log = logging.getLogger("fdjax")
    level = log.level
    log.setLevel(level if hosts.leading() else logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
