"""Run by test_hosts.py, once for each host: `one_host.py SCENE FOLDER`."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from small_problem import trained

from fdjax.cluster import heartbeat, hosts
from fdjax.cluster.job import job
from fdjax.errors import UserError


def signal_at(when, number):
    return lambda step: os.kill(os.getpid(), number) if step == when and hosts.index() == 1 else None


def exchange_train_and_stop(folder):
    own = folder / f"disk{hosts.index()}"
    own.mkdir()
    assert hosts.gather({"host": hosts.index()}) == [{"host": 0}, {"host": 1}]
    assert hosts.share_folder(folder) and not hosts.share_folder(own)
    if hosts.leading():
        (own / "file").write_bytes(b"weights")
        time.sleep(heartbeat.SILENCE_SECONDS + 2)
    hosts.broadcast_file(own / "file")
    assert (own / "file").read_bytes() == b"weights"
    np.save(own / "plain.npy", trained(folder / "plain"))
    np.save(own / "sharded.npy", trained(folder / "sharded", shard_parameters=True, steps_per_dispatch=4))
    trained(folder / "stopped", signal_at(20, signal.SIGTERM), shard_parameters=True)


def stop_one_on_own_disks(folder):
    trained(folder / f"disk{hosts.index()}/run", signal_at(20, signal.SIGUSR2), shard_parameters=True)


def resume_then_fail(folder):
    own, asked = folder / f"disk{hosts.index()}", []
    np.save(own / "resumed.npy", trained(folder / "stopped", asked.append, shard_parameters=True))
    np.save(own / "resumed_apart.npy", trained(own / "run", asked.append, shard_parameters=True))
    assert min(asked) > 15
    hosts.barrier("saved")
    if hosts.leading():
        time.sleep(600)
    raise UserError("Episode 3 is broken.")


def kill_one_in_training(folder):
    trained(folder / "killed", signal_at(20, signal.SIGKILL))


def kill_one_in_waiting(folder):
    signal_at(0, signal.SIGKILL)(0)
    hosts.barrier("what never comes")


if __name__ == "__main__":
    heartbeat.SILENCE_SECONDS = 8
    with job():
        globals()[sys.argv[1]](Path(sys.argv[2]))
