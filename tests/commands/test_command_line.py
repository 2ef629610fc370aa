import json
import subprocess
import sys

import pytest
import toy

from fdjax.cli.main import main


def call(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_help_loads_no_jax():
    code = "import sys, fdjax.cli.main as m\ntry: m.main(['--help'])\nfinally: print('jax' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "calibrate" in result.stdout
    assert result.stdout.split()[-1] == "False"


def test_from_training_to_alarms(tmp_path, capsys, demos, rollouts, tiny):
    settings = [f"--{name}={value}" for name, value in tiny.items() if name != "train.steps"]
    run = tmp_path / "run"
    status, out, err = call(
        capsys, "train", demos, "--out", run, "--camera", toy.WRIST, "--steps", 500, *settings
    )
    assert status == 0
    assert "trained on 20 episodes" in out
    assert "2 absolute targets" in err
    _, out, _ = call(capsys, "validate", run, rollouts, "--episodes", "0:3", "--json")
    assert json.loads(out)["counterfactual_accuracy"] > 0.9
    _, out, _ = call(capsys, "calibrate", run, rollouts, "--all-successful", "--episodes", "0:19")
    assert "between 0.3% and 14.6%" in out
    status, out, _ = call(
        capsys, "score", run, rollouts, "--episodes", "0,24:28", "--out", tmp_path / "s.parquet"
    )
    assert status == 0
    assert "4 of 5 scored episodes raised an alarm" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train {data} --out {new} --model.widht 3", "Did you mean model.width"),
        ("train {data} --out {new} --model.width", "needs a value"),
        ("train {data} --out {new} --steps 3 --train.steps 4", "given twice"),
        ("train {data} --out {new} --camera front", "It has: wrist"),
        ("train {data} --out {new} --config huge", "neither a file nor a preset"),
        ("train {data} --out {new} --episodes 3", "at least 2"),
        ("train {data} --out {new} --train.accumulate 5", "multiple of 5"),
        ("train {new} --out {new}", "not a dataset: there is no such folder"),
        ("score {data} {data} --out {new}.parquet", "not a run"),
        ("score {run} {data} --out {new}.csv", "written as parquet"),
        ("score {run} {data} --out {new}.parquet --episodes 3-7", "such as 3,7,20:30"),
        ("calibrate {run} {data} --all-successful --alpha 5", "write 0.05"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(tmp_path, capsys, trained, demos, arguments, message):
    status, out, err = call(capsys, *arguments.format(data=demos, run=trained, new=tmp_path / "new").split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


def test_an_unscored_episode_fails_the_command(tmp_path, capsys, calibrated):
    data = toy.write(tmp_path / "data", [toy.episode(700), toy.episode(701, length=3)])
    status, _, err = call(capsys, "score", calibrated, data, "--out", tmp_path / "scores.parquet")
    assert status == 2
    assert "episode 1: it is too short" in err


def test_settings_are_listed_with_their_meaning(capsys):
    _, out, _ = call(capsys, "settings", "--config", "paper", "--model.depth", "7")
    assert any(line.split()[:3] == ["model.depth", "7", "Blocks"] for line in out.splitlines())
