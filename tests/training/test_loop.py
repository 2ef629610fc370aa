from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import nnx

from fdjax.config.training import TrainSettings
from fdjax.errors import UserError
from fdjax.training.checkpoints import Checkpoints
from fdjax.training.loop import Stage, fit


class Mean(nnx.Module):
    def __init__(self):
        self.value = nnx.Param(np.zeros((1, 2), np.float32))

    def loss(self, batch, keys):
        return ((batch + 0.1 * jax.vmap(jax.random.normal)(keys)[:, None] - self.value[...]) ** 2).mean()


def batches(start, stop, trouble=None):
    for step in range(start, stop):
        batch = np.random.default_rng(step).normal([1, -2], 0.1, (4, 2)).astype(np.float32)
        yield trouble(batch) if trouble and step == 70 else batch


def stage(folder, trouble=None):
    settings = TrainSettings(steps=120, batch=4, learning_rate=0.1, checkpoint_every=30)
    return Stage(
        "mean", settings, 0, lambda *span: batches(*span, trouble), batches, folder / "ckpt", folder / "logs"
    )


def interrupt(batch):
    raise KeyboardInterrupt


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    whole, resumed, asked = Mean(), Mean(), []
    assert fit(whole, Mean.loss, stage(tmp_path / "whole")) < 0.05
    np.testing.assert_allclose(whole.value[0], [1, -2], atol=0.05)
    assert b"loss/held_out" in next((tmp_path / "whole/logs").iterdir()).read_bytes()
    with pytest.raises(KeyboardInterrupt):
        fit(Mean(), Mean.loss, stage(tmp_path, interrupt))
    fit(
        resumed,
        Mean.loss,
        replace(stage(tmp_path), batches=lambda *span: asked.append(span) or batches(*span)),
    )
    assert asked == [(60, 120)]
    np.testing.assert_array_equal(resumed.value[...], whole.value[...])


@pytest.mark.parametrize("factor", [np.nan, 1e4])
def test_a_diverged_loss_stops_training_and_keeps_the_last_good_checkpoint(tmp_path, factor):
    with pytest.raises(UserError, match=r"diverged by step 75\. The last good checkpoint, of step 60"):
        fit(Mean(), Mean.loss, stage(tmp_path, lambda batch: batch * factor))
    assert Checkpoints(tmp_path / "ckpt").step == 60
