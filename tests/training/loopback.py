"""Several hosts on this machine."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack


def run_hosts(arguments, count=2, devices=2, timeout=900):
    """Python with these arguments, once for each host. Gives each one's exit status and stderr."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "FDJAX_COORDINATOR": address,
        "FDJAX_HOSTS": str(count),
    }
    with ExitStack() as stack:
        started = []
        for index in range(count):
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            own = environment | {"FDJAX_HOST_INDEX": str(index)}
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], env=own, stderr=log))
            stack.callback(process.kill)
            started.append((process, log))
        results = []
        for process, log in started:
            status = process.wait(timeout)
            log.seek(0)
            results.append((status, log.read()))
        return results
