import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import wild
from wild import LENGTH, numbers_of, opened, shown

import fdjax
from fdjax.data.labels import own_label
from fdjax.errors import EpisodeError, UserError


@pytest.fixture(scope="module", params=["tfrecord", "array_record"])
def clean(request, tmp_path_factory):
    return wild.write_rlds(tmp_path_factory.mktemp("rlds"), request.param)


@pytest.fixture
def folder(tmp_path, clean):
    return shutil.copytree(clean, tmp_path / "data") / "counting/1.0.0"


@pytest.mark.parametrize("inside", [".", "counting", "counting/1.0.0"])
def test_episodes_are_read_in_any_order_across_shards(clean, inside):
    dataset = opened(clean / inside)
    assert (dataset.name, dataset.default_camera()) == ("counting", "observation.wrist_image")
    for episode in reversed(dataset.episodes()):
        place, rows = episode.meta.index, episode.rows()
        assert shown(episode, "wrist_image") == shown(episode, "raw") == numbers_of(place)
        assert rows.states[:, 0].tolist() == numbers_of(place)
        assert (episode.meta.task, own_label(episode).success) == (f"zähle {place}", place != 2)


def test_a_dictionary_of_actions_is_joined_and_the_last_action_is_not_used(clean):
    actions = opened(clean).episode(0).rows().actions
    sent = np.minimum(range(LENGTH), LENGTH - 2)
    np.testing.assert_array_equal(actions, np.stack([sent + 0.5, -sent, np.ones(LENGTH)], axis=1))
    chosen = opened(clean, action_column="action/gripper,action.arm").episode(0).rows().actions
    np.testing.assert_array_equal(chosen, actions[:, [2, 0, 1]])


def test_splits_number_their_own_episodes_and_a_repeat_is_recognised(clean):
    train, val = opened(clean).episodes(), opened(clean, split="val").episodes()
    assert [item.meta.index for item in val] == [0, 1]
    assert val[0].fingerprint([]) == train[1].fingerprint([]) != val[1].fingerprint([])
    assert val[0].stamp(["raw"]) != train[0].stamp(["raw"])
    with pytest.raises(UserError, match="Its splits: train, val"):
        opened(clean, split="test")


def test_a_step_is_a_model_step_until_the_rate_is_given(clean):
    assert opened(clean, rate=4).info.fps == 4
    assert opened(clean, rate=4, fps=12).info.fps == 12


@pytest.mark.parametrize("damage", ["cut", "flipped", "missing"])
def test_a_damaged_shard_is_named_and_spares_the_others(folder, damage):
    (shard,) = folder.glob("*train*00001-of*")
    content = bytearray(shard.read_bytes())
    content[400] ^= 1
    shard.write_bytes(content)
    if damage == "cut":
        os.truncate(shard, 300)
    if damage == "missing":
        shard.unlink()
    _, whole, broken = opened(folder).episodes()
    assert shown(whole, "raw") == numbers_of(1)
    with pytest.raises(EpisodeError, match=shard.name):
        broken.rows()


def test_features_cannot_have_a_module_imported(folder):
    stored = json.loads((folder / "features.json").read_text())
    (folder / "features.json").write_text(json.dumps(stored | {"pythonClassName": "this.Feature"}))
    with pytest.raises(UserError, match=r"custom feature this\.Feature"):
        opened(folder)


@pytest.mark.slow
def test_reading_needs_no_tensorflow_no_jax_and_no_network(clean):
    script = """
import sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise SystemExit(event)
sys.addaudithook(refuse)
from fdjax.cli.main import main
assert main(["inspect", sys.argv[1]]) == 0
assert not {"tensorflow", "jax", "gcsfs", "google.auth"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, clean], check=True, timeout=300)


@pytest.mark.slow
def test_a_run_trains_on_one_split_and_knows_its_episodes_in_another(tmp_path, tiny):
    root = wild.write_rlds(tmp_path / "data")
    brief = {"vae_train.steps": 2, "train.steps": 2, "model.history": 2, "model.horizon": 2}
    run = fdjax.train(root, tmp_path / "run", overrides=tiny | brief)
    assert [(item.episode_index, item.reason) for item in run.record.left_out] == [
        (2, "it is labelled a failure")
    ]
    with pytest.raises(UserError, match=r"\[0\]"):
        fdjax.calibrate(run.folder, root, alpha=0.4, overrides={"data.split": "val"})
