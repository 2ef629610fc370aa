import socket

import jax
import pytest
from jax._src import cloud_tpu_init
from jax._src.clusters import cloud_tpu_cluster

from fdjax.cluster import hosts
from fdjax.cluster.discovery import Place, find_place
from fdjax.config.training import Launch
from fdjax.errors import UserError

BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
STEP = BATCH_SCRIPT | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NODELIST": "gpu[007-008]",
    "SLURM_PROCID": "3",
    "SLURM_LOCALID": "1",
    "SLURM_GTIDS": "2,3",
}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments, **_):
        pytest.fail(f"the network was asked for {arguments}")

    for name in ("socket", "getaddrinfo", "gethostbyname"):
        monkeypatch.setattr(socket, name, refuse)
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", refuse)
    monkeypatch.setattr(jax.distributed, "initialize", refuse)


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"KUBERNETES_SERVICE_HOST": "a pod"},
        BATCH_SCRIPT,
        STEP | {"SLURM_STEP_NUM_TASKS": "1"},
        STEP | {"SLURM_PTY_PORT": "4000"},
        STEP | {"FDJAX_HOSTS": "1"},
    ],
)
def test_a_process_without_peers_runs_alone(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    hosts.join()
    assert hosts.gather("alone") == ["alone"]


def test_flags_come_before_variables_and_variables_before_slurm():
    given = STEP | {"FDJAX_COORDINATOR": "a:1", "FDJAX_HOSTS": "3", "FDJAX_HOST_INDEX": "2"}
    assert find_place(Launch(), given) == Place("a:1", 3, 2)
    assert find_place(Launch(host_index=0), given) == Place("a:1", 3, 0)
    assert find_place(Launch("b:2"), STEP) == Place("b:2", 4, 3)


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[007-008]", "gpu007"), ("a,b", "a"), ("a-1,b[2-3]", "a-1"), ("n[3,5]-ib", "n3-ib")],
)
def test_slurm_tasks_meet_on_the_first_node(nodes, first):
    place = find_place(Launch(), STEP | {"SLURM_STEP_NODELIST": nodes})
    assert (place, place.listen_on) == (Place(f"{first}:61112", 4, 3), None)


def test_a_coordinator_on_loopback_listens_only_there():
    assert find_place(Launch(), STEP | {"SLURM_STEP_NUM_NODES": "1"}).listen_on == "127.0.0.1:61112"
    for address in ("localhost:9", "[::1]:9"):
        assert find_place(Launch(address, 2, 0), {}).listen_on == address


def test_no_gpu_of_a_node_stays_idle():
    def gpus(visible, **more):
        return find_place(Launch(), STEP | {"CUDA_VISIBLE_DEVICES": visible} | more).gpus

    assert gpus("0,1") == (1,)
    assert gpus("4,5,6,7") == (2, 3)
    assert gpus("0,1,2,3", SLURM_GTIDS="3", SLURM_LOCALID="0") == (0, 1, 2, 3)
    assert gpus("1") is gpus("2,3", SLURM_GPUS_PER_TASK="2") is None
    with pytest.raises(UserError, match="--ntasks-per-node=3"):
        gpus("0,1,2")


@pytest.mark.parametrize(("workers", "place"), [("w0,w1", Place("w0:8482", 2, 1)), ("w0", None)])
def test_a_tpu_pod_is_found(monkeypatch, workers, place):
    monkeypatch.setattr(cloud_tpu_init, "running_in_cloud_tpu_vm", True)
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: ("", 404))
    monkeypatch.setattr(socket, "gethostbyname", str)
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": "tpu,cpu"})
    monkeypatch.setenv("TPU_WORKER_HOSTNAMES", workers)
    monkeypatch.setenv("TPU_WORKER_ID", str(workers.count(",")))
    assert find_place(Launch(), {}) == place


@pytest.mark.parametrize(
    ("launch", "environment", "message"),
    [
        (Launch(hosts=2), {}, "need all of"),
        (Launch("a:1"), {}, "need all of"),
        (Launch("a", 2, 0), {}, "not HOST:PORT"),
        (Launch("a:70000", 2, 0), {}, "not HOST:PORT"),
        (Launch("a:1", 2, 2), {}, "no host 2 among 2"),
        (Launch("a:1", 0, 0), {}, "no host 0 among 0"),
        (Launch(), {"FDJAX_HOSTS": "two"}, "whole number"),
    ],
)
def test_a_mistaken_launch_is_refused(launch, environment, message):
    with pytest.raises(UserError, match=message):
        find_place(launch, environment)


def test_joining_too_late_is_refused():
    jax.devices()
    with pytest.raises(UserError, match="JAX was used before"):
        hosts.join(Launch("127.0.0.1:9", 2, 1))
