"""The lock on a run in a bucket, and each way of losing it."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from fdjax.errors import UserError
from fdjax.storage import lease, mirror
from fdjax.storage.files import StorageError, write_text

RUN, LOCK = "gs://lab/runs/pick", "runs/pick/.lock"
TAKEN, DELETED, LATE = "another process took it over", "it was deleted", "it was not renewed in time"
WRITES = {
    "push": mirror.push,
    "push_whole": lambda folder: mirror.push_whole(folder / "checkpoints/vae"),
    "remove": lambda folder: mirror.remove(folder / "checkpoints"),
}


@pytest.fixture
def folder(bucket):
    """A run with a checkpoint in the bucket, and a file that is yet to go there."""
    folder = mirror.local_folder(RUN)
    write_text(folder / "run.json", "{}")
    write_text(folder / "checkpoints/vae/1", "state")
    mirror.push(folder)
    mirror.push_whole(folder / "checkpoints/vae")
    write_text(folder / "vae", "weights")
    return folder


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3.0)


def lost(cause):
    return pytest.raises(StorageError, match=f"lost its lock on {RUN}: {cause}")


def stored(bucket):
    return {name: item for name, item in bucket.objects.copy().items() if name != LOCK}


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def lose(cause, bucket, monkeypatch):
    """Unseen by the renewing thread, which sleeps for 15 seconds."""
    if cause == TAKEN:
        bucket.put(LOCK, b"", metadata={"holder": "another"})
    elif cause == DELETED:
        del bucket.objects[LOCK]
    else:  # The machine slept, which the monotonic clock does not count.
        clocks = SimpleNamespace(monotonic=time.monotonic, time=lambda: time.time() + 55)
        monkeypatch.setattr(lease, "time", clocks)


def test_one_machine_writes_at_a_time_and_a_killed_one_is_outwaited(bucket, folder, brief):
    with mirror.sole_writer(folder):
        with (
            pytest.raises(UserError, match=f"Another process is writing to {RUN}"),
            mirror.sole_writer(folder),
        ):
            pass
        mirror.push(folder)
    assert LOCK not in bucket.objects
    bucket.put(LOCK, b"", age=2.5)
    killed = bucket.objects[LOCK]
    with mirror.sole_writer(folder):
        assert bucket.objects[LOCK] != killed


def test_a_free_lock_costs_four_requests(bucket, folder):
    requests = []
    bucket.refuse = lambda *request: requests.append(request)
    with mirror.sole_writer(folder):
        pass
    assert requests == [("POST", LOCK), ("GET", ""), ("GET", LOCK), ("DELETE", LOCK)]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("cause", [TAKEN, DELETED, LATE])
def test_nothing_goes_out_after_a_loss_that_no_renewal_has_met(cause, write, bucket, folder, monkeypatch):
    before = stored(bucket)
    with lost(cause), mirror.sole_writer(folder):
        lose(cause, bucket, monkeypatch)
        with lost(cause):
            WRITES[write](folder)
    assert stored(bucket) == before
    assert (LOCK in bucket.objects) == (cause == TAKEN)


def test_writes_stay_stopped_until_the_lock_is_taken_again(bucket, folder):
    with lost(DELETED), mirror.sole_writer(folder):
        del bucket.objects[LOCK]
    with lost(DELETED):
        mirror.push(mirror.local_folder(RUN))
    with mirror.sole_writer(folder):
        mirror.push(folder)
    assert bucket.objects["runs/pick/vae"].content == b"weights"


def test_a_loss_does_not_hide_the_error_of_the_block(bucket, folder):
    with pytest.raises(KeyboardInterrupt), mirror.sole_writer(folder):
        del bucket.objects[LOCK]
        raise KeyboardInterrupt


@pytest.mark.parametrize("cause", [TAKEN, DELETED])
def test_a_renewal_does_not_take_the_lock_back(cause, bucket, folder, brief, monkeypatch):
    requests = []
    with lost(cause), mirror.sole_writer(folder):
        lose(cause, bucket, monkeypatch)
        left = bucket.objects.get(LOCK)
        bucket.refuse = lambda *request: requests.append(request)
        until(lambda: ("GET", LOCK) in requests)
    assert bucket.objects.get(LOCK) == left


def test_a_push_stops_between_two_files(bucket, folder, monkeypatch):
    write_text(folder / "detector.safetensors", "weights")
    with lost(TAKEN), mirror.sole_writer(folder):
        bucket.garble = lambda _, name: name.endswith("/vae") and lose(TAKEN, bucket, monkeypatch)
        mirror.push(folder)
    assert bucket.uploads[-1] == "runs/pick/vae"


@pytest.mark.parametrize(("write", "size"), [*((write, 1) for write in WRITES), ("push", 9_000_000)])
def test_a_write_is_not_retried_after_the_loss(write, size, bucket, folder, monkeypatch):
    def fail(method, name):
        if method != "GET" and name != LOCK:
            tries.append(name)
            lose(TAKEN, bucket, monkeypatch)
            return len(tries) == 1

    before, tries = stored(bucket), []
    write_text(folder / "vae", "x" * size)
    with lost(TAKEN), mirror.sole_writer(folder):
        bucket.fail = fail
        WRITES[write](folder)
    assert len(tries) == 1 and stored(bucket) == before


def test_an_outage_loses_the_lock_even_if_it_is_renewed_afterwards(bucket, folder, brief):
    before = stored(bucket)
    with lost(LATE), mirror.sole_writer(folder):
        bucket.fail = lambda *_: True
        time.sleep(lease.LEASE_SECONDS)
        last, bucket.fail = bucket.objects[LOCK], lambda *_: False
        until(lambda: bucket.objects[LOCK] != last)
        mirror.push(folder)
    assert stored(bucket) == before


def test_a_write_during_an_outage_waits_no_longer_than_the_lock_lasts(bucket, folder, brief):
    with lost(LATE), mirror.sole_writer(folder):
        bucket.fail = lambda *_: True
        mirror.push(folder)


@pytest.mark.parametrize("trouble", ["fail", "garble"])
def test_a_renewal_that_fails_or_gets_no_answer_does_not_lose_the_lock(trouble, bucket, folder, brief):
    troubles = [True]
    with mirror.sole_writer(folder):
        setattr(bucket, trouble, lambda method, _: method == "POST" and troubles and troubles.pop())
        time.sleep(lease.LEASE_SECONDS)
        mirror.push(folder)
    assert not troubles and "runs/pick/vae" in bucket.objects and LOCK not in bucket.objects


def test_a_lock_that_was_taken_without_an_answer_is_known_as_ours(bucket, folder):
    troubles = [True]
    bucket.garble = lambda *_: troubles and troubles.pop()
    with mirror.sole_writer(folder):
        assert bucket.uploads.count(LOCK) == 1
    assert LOCK not in bucket.objects


SUSPENDED = f"""
import os, signal
from fdjax.storage import lease, mirror
lease.LEASE_SECONDS = 3.0
folder = mirror.local_folder("{RUN}")
with mirror.sole_writer(folder):
    (folder / "vae").write_text("stale")
    os.kill(os.getpid(), signal.SIGSTOP)
    mirror.push(folder)
"""


def test_a_suspended_process_leaves_the_work_of_its_successor_alone(bucket, folder, brief, tmp_path):
    elsewhere = os.environ | {"FDJAX_CACHE": str(tmp_path / "elsewhere")}
    command = [sys.executable, "-c", SUSPENDED]
    with subprocess.Popen(command, env=elsewhere, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
            with mirror.sole_writer(folder):
                mirror.push(folder)
                process.send_signal(signal.SIGCONT)
                assert f"lost its lock on {RUN}" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert bucket.objects["runs/pick/vae"].content == b"weights"
