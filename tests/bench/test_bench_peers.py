"""The peers of benchmarks/speed.py compute what fdjax computes."""

import re

import jax
import numpy as np
import pytest

from fdjax.bench.measure import bench_settings
from fdjax.bench.untrained import untrained_run
from fdjax.bench.workloads import Rig
from fdjax.cluster.devices import local_mesh
from fdjax.nn.weights import tensors_of

NARROW = {"model.width": 18, "model.heads": 2, "model.mlp": 16, "model.depth": 2, "model.action_depth": 1}
TINY_VAE = {"vae.width": 4, "vae.depth": 0}


@pytest.mark.slow
def test_the_pytorch_network_and_the_bare_scan_give_fdjaxs_scores(tmp_path):
    import torch
    from peers import plain_jax, published

    settings = bench_settings("paper", NARROW | TINY_VAE | {"compute.batch": 2})
    rig = Rig(untrained_run(tmp_path, settings, None, (2, 3, 4)), local_mesh())
    expected = np.asarray(rig.kernel.launch(*rig.cuts).surprise)
    peer, weights = published.WorldModel(rig.run.record.window, settings.model).eval(), {}
    for name, value in tensors_of(rig.run.detector()).items():
        own = re.sub(r"^model\.(branches\.0\.(flow\.)?|actions\.encoder\.)?", "", name)
        own = re.sub(r"^actions\.", "action_", own).replace("kernel", "weight")
        weights[own] = torch.tensor(value.T if name.endswith("kernel") else value)
    peer.load_state_dict(weights)
    inputs = [torch.tensor(part) for part in rig.windows[:4]]
    np.testing.assert_allclose(peer.score(*inputs).detach(), expected, rtol=1e-3)
    np.testing.assert_allclose(
        jax.jit(plain_jax.scanned_surprise)(rig.run.detector(), rig.windows), expected, rtol=1e-3
    )
    peer.loss(*inputs).backward()
    assert all(weight.grad is not None for weight in peer.parameters())
