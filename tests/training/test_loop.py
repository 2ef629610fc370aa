import os
import shutil
import signal
from dataclasses import replace

import jax
import numpy as np
import pytest
import stand_ins
from flax import nnx
from hypothesis import given, strategies
from small_problem import trained

from fdjax.cluster.preemption import Preempted
from fdjax.config.training import TrainSettings
from fdjax.errors import UserError
from fdjax.storage import mirror
from fdjax.storage.files import write_text
from fdjax.training.checkpoints import Checkpoints
from fdjax.training.feed import dispatch_sizes
from fdjax.training.loop import Fit, fit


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
    return Fit(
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


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("unbroken"))


def stop_at(when):
    return lambda step: os.kill(os.getpid(), signal.SIGTERM) if step == when else None


@pytest.mark.parametrize(("before", "after", "latest"), [(1, 7, 20), (7, 1, 22)])
def test_neither_a_stop_nor_the_steps_per_dispatch_change_a_bit(tmp_path, unbroken, before, after, latest):
    with pytest.raises(Preempted) as stop:
        trained(tmp_path, stop_at(19), steps_per_dispatch=before)
    assert stop.value.code == 75
    # The batch is made a dispatch ahead, so the signal meets that dispatch or the one before.
    assert Checkpoints(tmp_path / "checkpoints").step in (latest - before, latest)
    np.testing.assert_array_equal(trained(tmp_path, steps_per_dispatch=after), unbroken)


def test_a_run_in_a_bucket_resumes_on_another_machine(tmp_path, unbroken, monkeypatch):
    def on(machine):
        monkeypatch.setenv("FDJAX_CACHE", str(tmp_path / machine))
        return mirror.local_folder("gs://lab/run")

    with stand_ins.bucket(monkeypatch) as bucket:
        write_text(on("first") / "run.json", "{}")
        mirror.push(on("first"))
        with pytest.raises(Preempted):
            trained(on("first"), stop_at(19))
        asked = []
        np.testing.assert_array_equal(trained(on("second"), asked.append), unbroken)
        assert asked[0] in (19, 20)
        assert any(name.startswith("run/logs/") for name in bucket.objects)


def test_what_a_kill_leaves_of_other_checkpoints_is_ignored_but_a_damaged_one_is_refused(tmp_path, unbroken):
    with pytest.raises(Preempted):
        trained(tmp_path / "run", stop_at(19))
    damaged = shutil.copytree(tmp_path / "run", tmp_path / "damaged")
    for remains in ("15/default", "30.orbax-checkpoint-tmp/default"):
        (tmp_path / "run/checkpoints" / remains).mkdir(parents=True)
    np.testing.assert_array_equal(trained(tmp_path / "run"), unbroken)
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["40"]
    next(damaged.glob("checkpoints/*/default/manifest.ocdbt")).write_bytes(b"")
    with pytest.raises(UserError, match=r"Cannot read the checkpoint in .*delete that folder"):
        trained(damaged)


def test_the_best_checkpoint_is_kept_across_a_resume(tmp_path):
    def halfway(start, stop):
        return (batch / 2 for batch in batches(start, stop))

    def passing(trouble=None):
        """Training overshoots the held-out mean, and is nearest to it at step 30."""
        settings = TrainSettings(steps=120, batch=4, learning_rate=0.035, checkpoint_every=30)
        return replace(stage(tmp_path, trouble), settings=settings, held_out=halfway, keep_best=True)

    with pytest.raises(KeyboardInterrupt):
        fit(Mean(), Mean.loss, passing(interrupt))
    best = Mean()
    assert fit(best, Mean.loss, passing()) < 0.1
    np.testing.assert_allclose(best.value[0], [0.5, -1], atol=0.3)


@given(*[strategies.integers(1, 40)] * 4)
def test_dispatches_cover_the_steps_and_pause_at_every_checkpoint(first, length, most, every):
    sizes = list(dispatch_sizes(first, first + length, most, every))
    ends = set(first + np.cumsum(sizes))
    assert sum(sizes) == length and 0 < min(sizes) <= max(sizes) <= most
    assert ends >= {step for step in range(first + 1, first + length) if step % every == 0}
