"""Sweeps with real worker processes."""

import subprocess
import sys

import pytest
from sweeping import states, wait_for

import fdjax
from fdjax import UserError, sweep

pytestmark = pytest.mark.slow


def test_a_failed_point_spares_the_rest_whose_figures_are_the_commands(sweep_file, rollouts, tmp_path):
    cases = {"diverges": {"train.learning_rate": 1e9}, "sound": {}, "forward": {"score.readout": "forward"}}
    file, out = sweep_file(cases=cases, alpha=0.4), tmp_path / "out"
    found = sweep.launch(file, out)
    assert states(found) == ["failed", "finished", "finished"]
    failed, sound, forward = found.points
    assert "diverged" in failed.detail
    assert sound.run == forward.run
    assert "VAE's held-out loss" not in sound.log.read_text()

    labels = tmp_path / "labels.csv"
    metrics = fdjax.evaluate(
        sound.run, rollouts, tmp_path / "report", labels=labels, episodes="21:26", alpha=0.4
    ).metrics
    assert sound.figures == {name: metrics[name] for name in sound.figures}
    assert sound.figures["detection_rate"] is not None

    (validated,) = sweep.launch(file, out, cases={"sound": {}}, rank_by="validate").points
    expected = fdjax.validate(sound.run, rollouts, episodes="21:24")
    assert validated.run == sound.run
    assert validated.figures["counterfactual_accuracy"] == expected.counterfactual_accuracy


def test_cancel_stops_the_running_job_and_those_behind_it(sweep_file, tmp_path):
    file = sweep_file({"train.steps": 10**7, "train.checkpoint_every": 20}, seeds=[0, 1])
    out = tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "fdjax", "sweep", file, "--out", out]) as command:
        try:
            wait_for(lambda: any(out.glob("runs/*/checkpoints/detector/*")) or command.poll())
            assert states(sweep.status(out)) == ["running", "queued"]
            with pytest.raises(UserError, match="Another command is running"):
                sweep.launch(file, out)
            assert sweep.cancel(out) == 2
            assert command.wait(200) == 2
        finally:
            command.kill()
    found = sweep.status(out)
    assert states(found) == ["cancelled", "cancelled"]
    assert "Stopped by a signal" in found.points[0].log.read_text()
    assert not found.points[1].run.exists()
