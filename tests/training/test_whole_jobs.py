"""The commands themselves, as real processes: killed, and on two hosts."""

import json

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
from killing import Trial, train_arguments
from loopback import run_hosts
from safetensors.numpy import load_file

import fdjax

pytestmark = pytest.mark.slow

COMMANDS = (
    "import json, sys; from fdjax.cli.main import main; sys.exit(max(map(main, json.loads(sys.argv[1]))))"
)


@pytest.fixture(scope="module", autouse=True)
def quick_compiles():
    """The processes compile for longer than they compute. This one reads its flags before they change."""
    jax.devices()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, demos, tiny):
    folder = tmp_path_factory.mktemp("unbroken")
    trial = Trial(folder / "trial", demos, tiny["trunk.weights"], folder / "compiled")
    trial.train()
    return trial


def test_a_run_killed_in_saving_and_in_embedding_ends_bit_identical(unbroken, tmp_path):
    trial = Trial(tmp_path / "trial", unbroken.dataset, unbroken.trunk, unbroken.compiled)
    for phase, after in (("saving", 0), ("embedding", 0.1)):
        trial.train(phase, after)
        assert trial.phase() != "done"
    trial.train()
    assert "detector.safetensors" in trial.result()
    assert trial.result() == unbroken.result()


def test_two_hosts_of_two_devices_train_and_score_as_one(unbroken, rollouts, tmp_path, monkeypatch):
    run, out = tmp_path / "run", tmp_path / "two.parquet"
    commands = [
        train_arguments(unbroken.dataset, run, unbroken.trunk),
        ["score", unbroken.run, rollouts, "--episodes", "21:28", "--out", out],
    ]
    with monkeypatch.context() as patch:
        patch.setenv("FDJAX_CACHE", str(tmp_path / "cache"))
        (status, log), (other, quiet) = run_hosts(["-c", COMMANDS, json.dumps(commands, default=str)])
    assert (status, other) == (0, 0), log + quiet
    assert "held-out loss" in log and "held-out loss" not in quiet
    assert len(list((run / "logs/detector").iterdir())) == 1

    fdjax.score(unbroken.run, rollouts, tmp_path / "one.parquet", episodes="21:28")
    one, two = pq.read_table(tmp_path / "one.parquet"), pq.read_table(out)
    assert one.select(["episode_index", "frame_index"]) == two.select(["episode_index", "frame_index"])
    # The hosts compile without optimisation, and round the odd half-precision feature otherwise.
    np.testing.assert_allclose(two["score"], one["score"], atol=2e-3)
    for part in ("vae", "detector"):
        ours, theirs = (load_file(folder / f"{part}.safetensors") for folder in (run, unbroken.run))
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, err_msg=name)
