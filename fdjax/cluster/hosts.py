"""The processes of one command: joining them, and what they tell each other outside compiled programs.

Every host makes the same exchanges in the same order, from its main thread. For a lone process they cost
nothing.
"""

import itertools
import json
import socket
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from jax._src import xla_bridge

from fdjax.cluster import kv_store
from fdjax.cluster.discovery import JOIN_SECONDS, Place, find_place
from fdjax.cluster.heartbeat import Heartbeat, end_process
from fdjax.config.training import Launch
from fdjax.errors import UserError
from fdjax.storage.files import PARTIAL_SUFFIX, atomic, digest

_CHUNK_BYTES = 32 * 2**20
_rounds = itertools.count()
_watched = threading.Lock()


def join(launch: Launch | None = None) -> None:
    """Meet the other hosts, if there are any. It must come before any other use of JAX."""
    if jax.distributed.is_initialized() or (place := find_place(launch or Launch())) is None:
        return
    if xla_bridge.backends_are_initialized():
        raise UserError(
            f"JAX was used before this process joined the other {place.count - 1}. Call fdjax first, or "
            "jax.distributed.initialize(); or set FDJAX_HOSTS=1 to run alone."
        )
    if place.index == 0:
        _check_port(place)
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    absent = (
        f"not all {place.count} hosts met at {place.coordinator} within {JOIN_SECONDS} seconds. Start the "
        "same command on each, with its own --host-index, and check that they can reach that port."
    )
    # JAX's own time limit aborts the process with a stack dump.
    limit = threading.Timer(JOIN_SECONDS, end_process, (absent, 2))
    limit.start()
    try:
        jax.distributed.initialize(
            place.coordinator,
            place.count,
            place.index,
            place.gpus,
            cluster_detection_method="deactivate",
            initialization_timeout=2 * JOIN_SECONDS,
            coordinator_bind_address=place.listen_on,
        )
    finally:
        limit.cancel()


def _check_port(place: Place) -> None:
    """JAX would crash on a port that is taken, or share it with another job's coordinator."""
    host, _, port = place.coordinator.rpartition(":")
    with socket.socket(socket.AF_INET6 if "[" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host.strip("[]") if place.listen_on else "", int(port)))
        except OSError as error:
            raise UserError(
                f"Host 0 cannot listen at {place.coordinator}: {error.strerror}. Give --coordinator another "
                "port."
            ) from None


def index() -> int:
    return jax.process_index() if jax.distributed.is_initialized() else 0


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def leading() -> bool:
    """Whether this is the host that writes the run and the logs."""
    return index() == 0


@contextmanager
def together() -> Iterator[None]:
    """All hosts finish the block, or all end their processes with the first one's error and its status."""
    if count() == 1 or not _watched.acquire(blocking=False):
        yield
        return
    heartbeat = Heartbeat()
    try:
        yield
        barrier("the end")
    except BaseException as error:
        heartbeat.end_all(error)
    heartbeat.release()
    _watched.release()


def gather_bytes(data: bytes) -> list[bytes]:
    """Every host's data, in the hosts' order."""
    if count() == 1:
        return [data]
    number = next(_rounds)
    kv_store.post(f"round/{number}/{index()}", data)
    gathered = [kv_store.wait_for(f"round/{number}/{host}") for host in range(count())]
    # Whoever has posted in this round has read all of the last.
    kv_store.remove(f"round/{number - 1}/{index()}")
    return gathered


def gather(value: Any) -> list[Any]:
    """Every host's value, as JSON gives it back."""
    return [json.loads(data) for data in gather_bytes(json.dumps(value).encode())]


def agree(subject: str, value: Any) -> None:
    """Refuse to go on unless all hosts hold the same JSON value."""
    if len(set(gather_bytes(digest(value).encode()))) > 1:
        raise UserError(
            f"The hosts differ in {subject}. Give all the same command, data and version of fdjax."
        )


def barrier(name: str) -> None:
    agree(f"what they wait for (here, {name})", name)


def broadcast(data: bytes | None) -> bytes:
    """The leader's data. What the others give is ignored."""
    own = (data or b"") if leading() else b""
    starts = range(0, gather(len(own))[0], _CHUNK_BYTES)
    return b"".join(gather_bytes(own[start : start + _CHUNK_BYTES])[0] for start in starts)


def broadcast_file(path: Path) -> None:
    """Give the leader's file to each host that has none at `path`, as where they share no disk."""
    barrier(path.name)
    missing = not path.is_file()
    if any(gather(missing)):
        data = broadcast(path.read_bytes() if leading() else None)
        if missing:
            with atomic(path) as partial:
                partial.write_bytes(data)


def share_folder(folder: Path) -> bool:
    """Whether what the leader writes there is seen by all."""
    if count() == 1:
        return True
    token = folder / f".{gather(uuid.uuid4().hex)[0]}{PARTIAL_SUFFIX}"
    if leading():
        folder.mkdir(parents=True, exist_ok=True)
        token.touch()
    barrier("a look at the disk")
    shared = all(gather(token.exists()))
    if leading():
        token.unlink()
    return shared


def once(name: str, action: Callable[[], None]) -> None:
    """Done by the first host to get here, while later ones wait. Not all need come."""
    if count() == 1:
        action()
    elif kv_store.claim(f"once/{name}/begun"):
        action()
        kv_store.post(f"once/{name}/done", b"done")
    else:
        kv_store.wait_for(f"once/{name}/done")
