import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import toy

from fdjax.cli.main import main
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.export.distributions import export_runtime
from fdjax.runtime import MonitorError, Recorder, save_features

ROBOT = "import sys, fdjax_runtime.command as command; sys.exit(command.main())"


class FlowPolicy(torch.nn.Module):
    """Plans at every other call, in 3 flow steps over a chunk of 4. A state tells its step and position."""

    def __init__(self):
        super().__init__()
        self.body, self.head, self.unused = torch.nn.Identity(), torch.nn.Linear(2, 1), torch.nn.Identity()
        self.calls = 0

    def forward(self, observation, batch=1):
        for step in range(0 if self.calls % 2 else 3):
            states = torch.tensor([[[observation + step, position] for position in range(4)]] * batch).float()
            self.head(self.body(states))
            states.zero_()
        self.calls += 1


@pytest.mark.parametrize(("flow_step", "step"), [("first", 0), ("mean", 1), ("last", 2)])
@pytest.mark.parametrize(("position", "place"), [("first", 0), ("mean", 1.5), ("last", 3)])
def test_a_chunks_vector_is_reduced_and_stands_while_it_plays(flow_step, step, position, place):
    policy = FlowPolicy()
    with Recorder(policy, "head", inputs=True, position=position, flow_step=flow_step) as recorder:
        vectors = recorder.replay(policy, [10, 20, 30])
        assert vectors.tolist() == [[10 + step, place], [10 + step, place], [30 + step, place]]
        recorder.reset()
        assert recorder.read() is None
    assert not policy.head._forward_hooks


def test_the_features_may_lie_on_another_axis():
    policy = FlowPolicy()
    assert Recorder(policy, "body", axis=1, position="last").replay(policy, [0]).tolist() == [[0, 1, 2, 3]]


def test_mistakes_are_named_and_not_raised_into_the_policy():
    with pytest.raises(MonitorError, match="nearest names are: head"):
        Recorder(FlowPolicy(), "haed")
    with pytest.raises(MonitorError, match="first, last or mean"):
        Recorder(FlowPolicy(), "head", position="middle")
    policy = FlowPolicy()
    recorder = Recorder(policy, "body")
    policy(0, batch=2)
    with pytest.raises(MonitorError, match="batch of one"):
        recorder.read()
    with pytest.raises(MonitorError, match="does not run"):
        Recorder(policy, "unused").replay(policy, [0])


def test_side_files_go_beside_a_dataset_unless_it_is_named(tmp_path):
    root, out = toy.write(tmp_path / "data", [toy.episode(0, 9)], cameras=()), tmp_path / "out"
    before, vectors = set(root.rglob("*")), np.arange(18.0).reshape(9, 2)

    def interrupted():
        yield 0, vectors
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        save_features(root, out, "first", interrupted())
    for name in ("first", "second"):
        save_features(root, out, name, [(0, vectors)])
        assert Dataset(out, DataSettings()).episode(0).vectors(name).tolist() == vectors.tolist()
    for message, folder, name in [
        ("exists", out, "first"),
        ("not empty", tmp_path, "third"),
        ("inside the dataset", root / "new", "third"),
        ("cannot name", out, "a/b"),
    ]:
        with pytest.raises(MonitorError, match=message):
            save_features(root, folder, name, [(0, vectors)])
    assert set(root.rglob("*")) == before
    assert save_features(root, root, "own", [(0, vectors)]) == root / "features/own"


def test_the_runtime_can_be_had_without_a_bundle(tmp_path, capsys):
    assert main(["runtime", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "fdjax_runtime/features/recorder.py").is_file() and (
        tmp_path / "pyproject.toml"
    ).is_file()
    assert main(["runtime", "--out", str(tmp_path)]) == 2
    assert "not empty" in capsys.readouterr().err


@pytest.mark.lerobot
def test_a_replay_through_lerobots_act_gives_the_states_of_its_live_loop(tmp_path):
    environment = os.environ | {
        "PYTHONPATH": str(export_runtime(tmp_path / "runtime")),
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hf"),
    }

    def python(*arguments):
        line = [Path(os.environ["FDJAX_TEST_LEROBOT"]) / "bin/python", *arguments]
        return subprocess.run(line, env=environment, cwd=tmp_path, capture_output=True, text=True)

    live = python(Path(__file__).with_name("act_rollouts.py"))
    assert live.returncode == 0, live.stderr
    before = set((tmp_path / "logged").rglob("*"))
    command = (
        "-c",
        ROBOT,
        "record",
        "policy",
        "logged",
        "--layer",
        "model.action_head",
        "--inputs",
    )
    replayed = python(*command, "--out", "recorded")
    assert replayed.returncode == 0, replayed.stderr
    for episode in Dataset(tmp_path / "recorded", DataSettings()).episodes():
        vectors = episode.vectors("hidden")
        np.testing.assert_allclose(vectors, np.load(tmp_path / f"live{episode.meta.index}.npy"), atol=1e-4)
        assert vectors.shape == (7, 32) and len(np.unique(vectors, axis=0)) == 3
    assert set((tmp_path / "logged").rglob("*")) == before

    shutil.rmtree(tmp_path / "logged/data")
    refused = python(*command, "--out", "again")
    assert refused.returncode == 2 and "whole dataset" in refused.stderr and "Traceback" not in refused.stderr
