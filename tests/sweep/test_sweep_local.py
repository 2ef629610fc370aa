"""Sweeps with real worker processes."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from sweeping import DIVERGING, ENDLESS, states, wait_for

import fdjax
from fdjax import UserError, sweep

pytestmark = pytest.mark.slow


@contextmanager
def running(file, out):
    """The command, once its first job trains the detector."""
    with subprocess.Popen([sys.executable, "-m", "fdjax", "sweep", file, "--out", out]) as command:
        try:
            wait_for(lambda: any(out.glob("runs/*/logs/detector")) or command.poll())
            yield command
        finally:
            command.kill()


def test_a_failed_point_spares_the_rest_whose_figures_are_the_commands(sweep_file, rollouts, tmp_path):
    cases = {"diverges": DIVERGING, "sound": {}, "forward": {"score.readout": "forward"}}
    # Labels at random, so that no figure is perfect.
    labels = tmp_path / "random.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{i},{i % 2}\n" for i in range(12)))
    file = sweep_file(cases=cases, alpha=0.4, dev_episodes="0:12", dev_labels=str(labels))
    out = tmp_path / "out"
    found = sweep.launch(file, out)
    assert states(found) == ["failed", "finished", "finished"]
    failed, sound, forward = found.points
    assert "diverged" in failed.detail
    assert sound.run == forward.run
    assert "VAE's held-out loss" not in sound.log.read_text()

    metrics = fdjax.evaluate(
        sound.run, rollouts, tmp_path / "report", labels=labels, episodes="0:12", alpha=0.4
    ).metrics
    assert sound.figures == {name: metrics[name] for name in sound.figures}
    assert sound.figures != forward.figures

    (validated,) = sweep.launch(file, out, cases={"sound": {}}, rank_by="validate", dev_episodes="0:4").points
    expected = fdjax.validate(sound.run, rollouts, episodes="1,3")
    assert validated.run == sound.run
    assert validated.figures["counterfactual_accuracy"] == expected.counterfactual_accuracy


def test_a_worker_saves_and_stops_when_its_command_is_killed(sweep_file, tmp_path):
    file, out = sweep_file(ENDLESS, seeds=[0, 1]), tmp_path / "out"
    with running(file, out) as command:
        command.kill()
    wait_for(lambda: states(sweep.status(out)) == ["stopped", "stopped"])
    assert "of the detector is saved" in sweep.status(out).points[0].detail


def test_cancel_stops_the_running_job_and_those_behind_it(sweep_file, tmp_path):
    file, out = sweep_file(ENDLESS, seeds=[0, 1]), tmp_path / "out"
    with running(file, out) as command:
        assert states(sweep.status(out)) == ["running", "queued"]
        with pytest.raises(UserError, match="Another command is running"):
            sweep.launch(file, out)
        assert sweep.cancel(out) == 2
        assert command.wait(200) == 2
    found = sweep.status(out)
    assert states(found) == ["cancelled", "cancelled"]
    assert "Stopped by a signal" in found.points[0].log.read_text()
    assert not found.points[1].run.exists()
