"""Two real processes of two devices each, on loopback."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from loopback import run_hosts
from small_problem import trained

from fdjax.training.checkpoints import Checkpoints

pytestmark = pytest.mark.slow


def play(scene, folder):
    return run_hosts([Path(__file__).with_name("one_host.py"), scene, folder])


def test_two_hosts_train_as_one_and_stop_resume_and_fail_together(tmp_path):
    def weights(name):
        first, second = (np.load(tmp_path / f"disk{host}/{name}.npy") for host in (0, 1))
        np.testing.assert_array_equal(first, second)
        return first

    for scene, run in (("exchange_train_and_stop", "stopped"), ("stop_one_on_own_disks", "disk0/run")):
        results = play(scene, tmp_path)
        for status, log in results:
            assert status == 75, log
            assert "was told to stop" in log and "Traceback" not in log
        # The first host to say so ends the other.
        assert any("Stopped by a signal" in log for _, log in results)
        # The signal is sent as the batch of step 21 is made, a dispatch ahead.
        assert Checkpoints(tmp_path / run / "checkpoints").step in (20, 21)
    alone = trained(tmp_path / "alone")
    np.testing.assert_allclose(weights("plain"), alone, atol=1e-5)
    np.testing.assert_allclose(weights("sharded"), alone, atol=1e-5)
    assert len(list((tmp_path / "plain/logs").iterdir())) == 1
    assert len(list((tmp_path / "sharded/checkpoints/40").glob("*/ocdbt.process_*"))) == 2
    assert not (tmp_path / "disk1/run").exists()
    on_one_host = trained(shutil.copytree(tmp_path / "stopped", tmp_path / "moved"))
    np.testing.assert_allclose(on_one_host, alone, atol=1e-5)

    for status, log in play("resume_then_fail", tmp_path):
        assert status == 2, log
        assert "fdjax: on host 1: Episode 3 is broken." in log and "Traceback" not in log
    np.testing.assert_array_equal(weights("resumed"), weights("sharded"))
    np.testing.assert_array_equal(weights("resumed_apart"), weights("sharded"))


@pytest.mark.parametrize("scene", ["kill_one_in_training", "kill_one_in_waiting"])
def test_a_lost_host_ends_the_other_with_a_message(tmp_path, scene):
    (status, log), (killed, _) = play(scene, tmp_path)
    assert (status, killed) == (1, -signal.SIGKILL), log
    assert "fdjax: lost " in log and "Traceback" not in log
