import signal

import pytest

from fdjax.cluster import preemption


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for squeue and scontrol. Gives the file in which scontrol notes its arguments."""
    scripts = {"squeue": 'echo "$STATE"', "scontrol": f'echo "$@" >> {tmp_path}/calls; exit ${{REFUSAL:-0}}'}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "calls").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return tmp_path / "calls"


RUNNING = {"SLURM_JOB_ID": "12", "STATE": "RUNNING"}


@pytest.mark.parametrize(
    ("number", "environment", "calls"),
    [
        (signal.SIGTERM, {}, ""),
        (signal.SIGTERM, RUNNING, "requeue 12\n"),
        (signal.SIGUSR1, RUNNING | {"REFUSAL": "1"}, "requeue 12\n"),
        (
            signal.SIGUSR2,
            RUNNING | {"SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "3"},
            "requeue 12_3\n",
        ),
        (signal.SIGTERM, RUNNING | {"STATE": "COMPLETING"}, ""),
    ],
)
def test_a_signal_stops_at_the_next_check_and_requeues_a_running_job_once(
    slurm, monkeypatch, number, environment, calls
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    before, reached = signal.getsignal(number), []
    with pytest.raises(preemption.Preempted), preemption.guard(), preemption.guard():
        preemption.check()
        signal.raise_signal(number)
        reached.append("the check")
        preemption.check()
        reached.append("beyond")
    assert reached == ["the check"]
    assert slurm.read_text() == calls
    assert signal.getsignal(number) is before and not preemption.requested()


def test_a_signal_after_the_last_check_is_not_swallowed(slurm):
    with pytest.raises(preemption.Preempted), preemption.guard():
        signal.raise_signal(signal.SIGTERM)
