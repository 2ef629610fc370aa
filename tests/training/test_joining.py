import socket

import jax
import numpy as np
import pytest

from fdjax.cluster import devices, hosts
from fdjax.config.training import Launch
from fdjax.errors import UserError


def test_a_port_that_is_taken_is_refused(monkeypatch):
    monkeypatch.setattr(hosts.xla_bridge, "backends_are_initialized", lambda: False)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UserError, match="another port"):
        hosts.join(Launch(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0))


def test_hosts_that_differ_are_refused(monkeypatch):
    monkeypatch.setattr(hosts, "gather_bytes", lambda own: [own, b"another host's"])
    with pytest.raises(UserError, match="The hosts differ in their seeds"):
        hosts.agree("their seeds", 0)


def test_xla_knows_the_option_that_makes_a_gpu_deterministic():
    assert devices.compiler_options("gpu", training=True) == {}
    with devices.deterministic(True):
        options = devices.compiler_options("gpu", training=True)
    assert options and jax.jit(lambda x: x + 1, compiler_options=options)(np.float32(1)) == 2
