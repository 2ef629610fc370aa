"""The learned policy: its network, and its way from the command line to a dataset."""

import numpy as np
import pytest

from fdjax.cli.main import main
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.errors import UserError
from fdjax.nn.weights import initialised, tensors_of
from fdjax.runs.tensor_files import write_tensors
from fdjax.sim import Observation
from fdjax.sim.policy.learned import WEIGHTS_FILE, LearnedPolicy, build_policy
from fdjax.sim.policy.network import HIDDEN
from fdjax.sim.policy.training import train_policy


def test_the_hidden_state_follows_camera_joints_words_and_seed_and_is_held_for_a_chunk(tmp_path):
    write_tensors(tmp_path / WEIGHTS_FILE, tensors_of(initialised(build_policy, 0)))
    policy = LearnedPolicy(tmp_path)

    def hidden(seed=0, joint=0.0, grey=100, words="Put it down.", frames=1):
        policy.reset(seed)
        seen = Observation(np.full(6, joint), {"wrist": np.full((96, 96, 3), grey, np.uint8)}, words)
        return np.array([policy.act(seen).features["hidden.mean_last"] for _ in range(frames)])

    assert hidden().shape == (1, HIDDEN)
    assert (hidden() == hidden(words="put it DOWN")).all()
    for change in ({"seed": 1}, {"joint": 1.0}, {"grey": 140}, {"words": "Pick it up."}, {"words": ""}):
        assert np.abs(hidden() - hidden(**change)).max() > 1e-3
    assert np.diff(hidden(frames=9), axis=0).any(axis=1).tolist() == [False, False, False, True] * 2


@pytest.mark.parametrize(
    ("file", "message"), [("notes.txt", "not an empty"), ("options.txt", "made with mine")]
)
def test_nothing_is_overwritten_or_resumed_with_other_options(tmp_path, file, message):
    (tmp_path / file).write_text("mine")
    with pytest.raises(UserError, match=message):
        train_policy(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_briefly_taught_policy_heads_for_the_cube(tmp_path):
    policy, sets = str(tmp_path / "policy"), str(tmp_path / "sets")
    assert main(["sim", "policy", "--out", policy, "--demos", "3", "--steps", "200"]) == 0
    contrast = ["sim", "contrast", "--policy", policy, "--out", sets, "--families", "3"]
    assert main([*contrast, "--perturbations", "language", "--cameras"]) == 0
    episodes = Dataset(sets, DataSettings()).episodes()
    assert len({episode.meta.task for episode in episodes}) == 3
    distances = [episode.vectors("distance")[:30, 0] for episode in episodes[::2]]
    assert np.mean([distance.min() / distance[0] for distance in distances]) < 0.4
    plain, reworded = (episode.vectors("hidden.first_first")[0] for episode in episodes[:2])
    assert (plain != reworded).any()
