"""Whether this process is one of several, and where they meet. Only a TPU VM asks the network."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import jax
from jax._src import cloud_tpu_init, clusters

from fdjax.config.training import Launch
from fdjax.errors import UserError

JOIN_SECONDS = 300

_ADDRESS = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):([0-9]{1,5})")
_FIRST_NODE = re.compile(r"([^,\[]+)(?:\[(\d+)[^\]]*\]([^,\[]*))?")
# Above the ports that Linux hands out by itself.
_SLURM_PORTS = range(61000, 65536)


@dataclass(frozen=True)
class Place:
    coordinator: str
    count: int
    index: int
    gpus: tuple[int, ...] | None = None
    """This process's, among those that it sees. None: all."""

    @property
    def listen_on(self) -> str | None:
        """None stands for every interface. A machine's own name will not do: it often resolves to
        loopback there, and to another address elsewhere.
        """
        host = self.coordinator.rpartition(":")[0].strip("[]")
        try:
            local = ipaddress.ip_address(host).is_loopback
        except ValueError:
            local = host == "localhost"
        return self.coordinator if local else None


def find_place(launch: Launch, environment: Mapping[str, str] = os.environ) -> Place | None:
    """From flags, then variables, then Slurm or a TPU pod. None for a process that runs alone."""
    coordinator = launch.coordinator or environment.get("FDJAX_COORDINATOR")
    count = _number(launch.hosts, "FDJAX_HOSTS", environment)
    index = _number(launch.host_index, "FDJAX_HOST_INDEX", environment)
    if count == 1 and not index:
        return None
    if coordinator and count is not None and index is not None:
        return _checked(Place(coordinator, count, index))
    found = _under_slurm(environment) or _on_tpu_pod()
    if count is not None or index is not None or (coordinator and not found):
        raise UserError(
            "Several hosts need all of --coordinator HOST:PORT, --hosts and --host-index. Give the three, "
            "or none."
        )
    return found and _checked(Place(coordinator or found.coordinator, found.count, found.index, found.gpus))


def _number(flag: int | None, variable: str, environment: Mapping[str, str]) -> int | None:
    if flag is not None or not environment.get(variable):
        return flag
    try:
        return int(environment[variable])
    except ValueError:
        raise UserError(f"{variable} is {environment[variable]!r}. Set it to a whole number.") from None


def _checked(place: Place) -> Place:
    address = _ADDRESS.fullmatch(place.coordinator)
    if not address or not 0 < int(address[2]) < 2**16:
        raise UserError(
            f"The coordinator {place.coordinator!r} is not HOST:PORT. Give host 0's address and a free "
            "port, such as node1:8476."
        )
    if not 0 <= place.index < place.count:
        raise UserError(
            f"There is no host {place.index} among {place.count}. Give --hosts the number of processes, and "
            "each its own --host-index, counted from 0."
        )
    return place


def _under_slurm(environment: Mapping[str, str]) -> Place | None:
    """Only a step of several tasks counts. A batch script or an interactive shell has the job's
    variables too, but no peer that runs the same command.
    """
    count = int(environment.get("SLURM_STEP_NUM_TASKS", 1))
    if count == 1 or "SLURM_PTY_PORT" in environment:
        return None
    node = _FIRST_NODE.match(environment["SLURM_STEP_NODELIST"])
    host = "".join(node.groups("")) if node and environment["SLURM_STEP_NUM_NODES"] != "1" else "127.0.0.1"
    step = 16 * int(environment["SLURM_JOB_ID"]) + int(environment["SLURM_STEP_ID"])
    port = _SLURM_PORTS[step % len(_SLURM_PORTS)]
    return Place(f"{host}:{port}", count, int(environment["SLURM_PROCID"]), _slurm_gpus(environment))


def _slurm_gpus(environment: Mapping[str, str]) -> tuple[int, ...] | None:
    """A node's GPUs in equal parts. Left to itself, JAX gives a task one and leaves the rest idle."""
    visible = environment.get("CUDA_VISIBLE_DEVICES", "").split(",")
    bound = any(f"SLURM_{name}" in environment for name in ("GPUS_PER_TASK", "GPU_BIND", "TRES_BIND"))
    if bound or len(visible) == 1:
        return None
    tasks = len(environment["SLURM_GTIDS"].split(","))
    each, idle = divmod(len(visible), tasks)
    if idle:
        raise UserError(
            f"{tasks} tasks cannot share this node's {len(visible)} GPUs evenly. Submit the job with "
            f"--ntasks-per-node={len(visible)}, or with one task per node."
        )
    first = each * int(environment["SLURM_LOCALID"])
    return tuple(range(first, first + each))


def _on_tpu_pod() -> Place | None:
    """JAX has looked for TPU chips on the PCI bus. Only with them does it ask the VM's metadata server."""
    if not cloud_tpu_init.running_in_cloud_tpu_vm or "tpu" not in (jax.config.values["jax_platforms"] or ""):
        return None
    coordinator, count, index, _ = clusters.ClusterEnv.auto_detect_unset_distributed_params(
        None, None, None, None, None, JOIN_SECONDS
    )
    return Place(coordinator, count, index or 0) if coordinator and count and count > 1 else None
