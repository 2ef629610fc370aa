"""A command as a cluster's job."""

from collections.abc import Iterator
from contextlib import contextmanager

from fdjax.config.training import Launch
from fdjax.training import hosts, preemption


@contextmanager
def job(launch: Launch | None = None) -> Iterator[None]:
    """Join the other hosts, share their fate, and own the signals. It may be nested."""
    hosts.join(launch)
    with hosts.together(), preemption.guard():
        yield
