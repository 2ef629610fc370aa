"""Against the Slurm of tools/slurm.sh, and never against a real cluster."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from sweeping import BRIEF, DIVERGING, ENDLESS, states, wait_for

from fdjax import UserError, sweep
from fdjax.runs.folder import RunFolder

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "configs/clusters/slurm.sbatch"


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.strip()


@pytest.fixture(autouse=True)
def slurm(monkeypatch):
    config = Path(os.environ.get("SLURM_CONF", ""))
    if not config.is_file() or "ClusterName=fdjax\n" not in config.read_text():
        pytest.skip("SLURM_CONF does not name the Slurm of `tools/slurm.sh start`")
    if subprocess.run(["scontrol", "ping"], capture_output=True, check=False).returncode:
        pytest.skip("The Slurm of SLURM_CONF does not run; see `tools/slurm.sh start`")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


@pytest.fixture
def out(tmp_path):
    """With what a shell would act on."""
    folder = tmp_path / "a sweep; $(touch b)"
    yield folder
    if (folder / "sweep.json").is_file():
        sweep.cancel(folder)


def resumed_where_saved(log):
    return re.search(
        r"Step (\d+) of the detector is saved.*Resuming the detector from step \1\b", log, re.DOTALL
    )


def ended(out):
    return wait_for(lambda: not (found := sweep.status(out)).having("queued", "running") and found)


def test_an_array_runs_survives_a_failure_and_skips_what_is_finished(sweep_file, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = {"`touch b`": {"detector": "nearest"}, "diverges": DIVERGING}
    file = sweep_file(cases=cases, slurm={"cpus": 1, "partition": "test"})
    numbers = [item.slurm_id for item in sweep.launch(file, out, slurm=True).points]
    assert [number.partition("_")[2] for number in numbers] == ["0", "1"]
    assert [item.slurm_id for item in sweep.launch(file, out, slurm=True).points] == numbers

    sound, failed = ended(out).points
    assert (sound.state, failed.state) == ("finished", "failed"), sound.log.read_text()
    assert "diverged" in failed.detail
    assert sum("VAE's held-out loss" in item.log.read_text() for item in (sound, failed)) == 1
    assert [group.case for group in sweep.collect(out).ranking] == ["`touch b`"]
    assert not (tmp_path / "b").exists()

    sound, retried = sweep.launch(file, out, slurm=True).points
    assert (sound.state, sound.slurm_id) == ("finished", numbers[0])
    assert retried.state in ("queued", "running")
    assert retried.slurm_id not in numbers


def test_what_slurm_refuses_is_one_message(sweep_file, out):
    with pytest.raises(UserError, match=r"Slurm refused.*[Ii]nvalid partition"):
        sweep.launch(sweep_file(seeds=[0], slurm={"partition": "absent"}), out, slurm=True)
    assert states(sweep.status(out)) == ["not started"]


def test_a_warned_point_is_requeued_and_a_cancelled_one_is_not(sweep_file, out):
    file = sweep_file(ENDLESS, seeds=[0, 1], slurm={"cpus": 2})
    first, second = sweep.launch(file, out, slurm=True).points
    call("scontrol", "hold", second.slurm_id)
    wait_for((first.run / "logs/detector").exists)
    call("scancel", "--signal=USR2", first.slurm_id)
    wait_for(lambda: states(sweep.status(out)) == ["queued", "queued"])
    wait_for(lambda: resumed_where_saved(first.log.read_text()))
    assert sweep.cancel(out) == 2
    assert states(ended(out)) == ["cancelled", "cancelled"]
    assert first.log.read_text().count("Requeueing") == 1


def test_a_job_of_two_tasks_is_requeued_and_resumes(demos, tiny, tmp_path):
    settings, run, log = tmp_path / "settings.yaml", tmp_path / "run", tmp_path / "log.txt"
    settings.write_text(yaml.safe_dump(tiny | BRIEF | {"detector": "rnd", "train.steps": 30}))
    resources = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", f"--output={log}"]
    command = ["train", demos, "--episodes", "0:4", "--out", run, "--config", settings]
    job = call("sbatch", "--parsable", *resources, SCRIPT, *command)

    def left():
        return not call("squeue", "--noheader", f"--jobs={job}")

    try:
        wait_for(lambda: (run / "logs/detector").exists() or left())
        call("scancel", "--signal=USR2", job)
        wait_for(left)
    finally:
        call("scancel", "--quiet", job)
    shown, text = call("scontrol", "show", "job", job), log.read_text()
    assert {"JobState=COMPLETED", "Restarts=1", "NumTasks=2"} <= set(shown.split()), text
    assert RunFolder.open(run).finished
    assert resumed_where_saved(text)
