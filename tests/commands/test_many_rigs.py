"""Training on a collection, adapting to one rig, and starting again from a warm cache."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import toy

import fdjax
from fdjax.data.episodes import Episode
from fdjax.errors import UserError
from fdjax.runs.encoder import Encoder
from fdjax.runs.tensor_files import read_tensors
from fdjax.runtime import Monitor
from fdjax.stages.embedding import Embedding
from fdjax.stages.plan import plan_run


def rig(root, seeds, unit=1.0, offset=0.0, fps=10, camera="wrist", joints=toy.JOINTS):
    episodes = [toy.episode(seed, 3 * fps, fps) for seed in seeds]
    episodes = [
        replace(each, states=unit * (each.states + offset), actions=unit * (each.actions + offset))
        for each in episodes
    ]
    return toy.write(root, episodes, fps, (f"observation.images.{camera}",), joints)


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    root = tmp_path_factory.mktemp("collection")
    rig(root / "ada/pick", range(300, 304))
    rig(root / "ben/pick", range(304, 308), offset=-70, fps=30, camera="handeye")
    rig(root / "cho/pick", range(308, 312), unit=np.pi / 180, fps=20)
    rig(root / "dev/slow", range(312, 314), fps=5)
    rig(root / "eli/swapped", range(314, 316), joints=toy.JOINTS[::-1])
    return root


@pytest.fixture(scope="module")
def base(tmp_path_factory, collection, tiny):
    return fdjax.train(collection, tmp_path_factory.mktemp("runs") / "base", overrides=tiny)


def test_rigs_are_brought_to_common_joints_and_those_that_cannot_be_are_recorded(base, collection):
    reasons = {item.dataset: item.reason for item in base.record.left_out}
    assert "5 fps" in reasons.pop("dev/slow")
    assert "another robot" in reasons.pop("eli/swapped")
    assert not reasons
    assert list(base.record.rigs) == ["ada/pick", "ben/pick", "cho/pick"]
    selection = plan_run([collection], base.settings, None).selection
    embedding = Embedding(Encoder(base.camera_model))
    for item in selection.trained:
        states = embedding.trajectory(item, 0).states
        assert len(states) == 30
        np.testing.assert_allclose(states.mean(axis=0), base.record.robot.state_mean, atol=12)
        assert 2 < states.std(axis=0).mean() < 15


def test_each_rig_is_scored_and_guarded_with_its_own_statistics(base, collection, tmp_path):
    def peak(dataset, **overrides):
        return np.median([curve.peak for curve in fdjax.Run.open(base, overrides).curves(dataset)])

    usual, new = peak(collection / "ada/pick"), rig(tmp_path / "new", range(330, 334), offset=-70)
    assert max(peak(collection / "ben/pick"), peak(collection / "cho/pick"), peak(new)) < 2 * usual
    assert peak(new, **{"data.rig": "typical"}) > 2 * peak(new)

    bundle = fdjax.export_bundle(base, tmp_path / "bundle", overrides={"data.rig": "ben/pick"}).folder
    episode = fdjax.Dataset.open(new).episode(0)
    rows, live = episode.rows(), []
    with Monitor.load(bundle, log_only=True, check_views=False) as monitor:
        monitor.reset()
        for index, image in enumerate(episode.images("wrist", range(30))):
            live.append(monitor.observe({"wrist": image}, rows.states[index], index / 10).score)
            monitor.act(rows.actions[index])
    np.testing.assert_allclose(live[1:], next(base.curves(new)).scores, atol=5e-3)


def test_a_warm_start_reads_no_episode_but_a_changed_one(tmp_path, monkeypatch, base, collection):
    copy = shutil.copytree(collection, tmp_path / "copy")
    first = plan_run([copy], base.settings, None).record
    read, rows = [], Episode.rows
    monkeypatch.setattr(Episode, "rows", lambda self: read.append(self.dataset.name) or rows(self))
    assert plan_run([copy], base.settings, None).record == first
    assert not read
    toy.write_video(toy.video_file(copy / "ada/pick", 0), toy.episode(1, 30).frames)
    assert plan_run([copy], base.settings, None).record.inputs != first.inputs
    assert set(read) == {"ada/pick"}


def test_a_run_adapts_to_a_new_rig_and_remembers_what_its_parent_saw(tmp_path, base, collection):
    new = rig(tmp_path / "new", range(320, 328), unit=11.4, offset=150, camera="gripper")
    with pytest.raises(UserError, match="other units"):
        fdjax.validate(base.folder, rig(tmp_path / "ticks", range(3), unit=11.4, offset=150))
    run = fdjax.train(new, tmp_path / "run", episodes="0:3", init=base.folder, overrides={"train.steps": 5})
    assert (run.views, run.settings.model, run.record.rigs) == (("gripper",), base.settings.model, {})
    assert run.tensor_file("vae").read_bytes() == base.tensor_file("vae").read_bytes()
    before, after = (read_tensors(each.tensor_file("detector")) for each in (base, run))
    assert 0 < max(np.abs(before[name] - after[name]).max() for name in before) < 0.05
    # Five steps from random weights could not do this.
    assert fdjax.validate(run.folder, new, episodes="3:8").counterfactual_accuracy > 0.9
    assert base.seen < run.seen
    with pytest.raises(UserError, match="started from other weights"):
        fdjax.train(
            new,
            run.folder,
            episodes="0:3",
            init=run.folder,
            overrides={"train.steps": 5, "train.learning_rate": run.settings.train.learning_rate},
        )


def test_init_refuses_other_networks_and_other_robots(tmp_path, base, collection):
    with pytest.raises(UserError, match=r"model\.width is 32, not 64"):
        fdjax.train(
            collection / "ada/pick", tmp_path / "run", init=base.folder, overrides={"model.width": 64}
        )
    with pytest.raises(UserError, match=r"does not fit.*tilt\.pos, pan\.pos"):
        fdjax.train(collection / "eli/swapped", tmp_path / "run", init=base.folder)
    assert not (tmp_path / "run").exists()
