import os
import struct
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small_problem import BATCH, INPUTS, WIDTH, trained
from tensorboardX.proto.event_pb2 import Event

from fdjax.config.training import ClusterSettings
from fdjax.errors import UserError
from fdjax.training import tracking
from fdjax.training.flops import count_flops

CURVES = {
    "loss/train",
    "loss/held_out",
    "examples_per_second",
    "flops_per_device_second",
    "flop_utilisation",
    "data_wait_share",
}


def curves(folder):
    data, found = next(folder.glob("events.*")).read_bytes(), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_tensorboard_gets_losses_and_pace(tmp_path):
    trained(tmp_path)
    found = curves(tmp_path / "logs")
    assert set(found) == CURVES
    assert list(found["loss/train"]) == [15, 25, 30, 40] and list(found["loss/held_out"]) == [15, 30, 40]
    assert all(0 <= share <= 1 for share in found["data_wait_share"].values())
    per_step = BATCH * found["flops_per_device_second"][25] / found["examples_per_second"][25]
    # Forwards and for each weight's gradient; the second layer also passes a gradient back.
    assert per_step == pytest.approx(2 * BATCH * WIDTH * (2 * INPUTS + 3), rel=1e-5)


def test_flops_count_scans_and_convolutions_but_not_recomputation():
    def chain(x, layer=lambda x: jnp.tanh(x @ x)):
        return jax.lax.scan(lambda x, _: (layer(x), None), x, length=5)[0].sum()

    x = np.ones((4, 4), np.float32)
    assert count_flops(chain, x) == 5 * 2 * 4**3
    recomputed = jax.checkpoint(lambda x: jnp.tanh(x @ x))
    assert count_flops(jax.grad(lambda x: chain(x, recomputed)), x) == 3 * 5 * 2 * 4**3
    image, kernel = np.ones((1, 3, 8, 8), np.float32), np.ones((5, 3, 2, 2), np.float32)
    assert count_flops(lambda: jax.lax.conv(image, kernel, (1, 1), "SAME")) == 2 * 64 * 5 * 12


def test_wandb_without_its_package_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=r"pip install '\.\[wandb\]'"):
        tracking.check(ClusterSettings(wandb_project="robots"))


@pytest.mark.slow
def test_wandb_gets_the_same_curves_offline(tmp_path):
    """In a process of its own, with which wandb's service ends."""
    script = (
        "import pathlib, small_problem; small_problem.trained(pathlib.Path('run'), wandb_project='robots')"
    )
    environment = os.environ | {
        "HOME": str(tmp_path),
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
    }
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True, timeout=600)
    (stored,) = (tmp_path / "run/logs/wandb").glob("offline-run-*/*.wandb")
    assert (tmp_path / "run/logs/wandb.id").read_text() in stored.name
    assert all(name.encode() in stored.read_bytes() for name in {*CURVES, "robots", "learning_rate"})
    assert set(curves(tmp_path / "run/logs")) == CURVES
