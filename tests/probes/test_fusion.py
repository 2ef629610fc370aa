import shutil

import hidden
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy

import fdjax
from fdjax.cli.main import main
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.runs.members import read_fusion
from fdjax.runtime import Monitor
from fdjax.runtime.score.ensemble import WORLD_MODEL, Ensemble
from fdjax.runtime.score.members import MemberScores
from fdjax.runtime.score.pooling import largest
from fdjax.runtime.score.reading import Reading
from fdjax.runtime.score.scales import Scale

SEEN_BY_PROBE, KNOCKED = 23, 24


@pytest.fixture(scope="module")
def both(tmp_path_factory, rollouts):
    """The rollouts, with hidden states that show a failure in one episode where the camera shows none."""
    root = shutil.copytree(rollouts, tmp_path_factory.mktemp("data") / "both")
    return hidden.add(root, [hidden.states(500 + index, 40, index == SEEN_BY_PROBE) for index in range(28)])


@pytest.mark.slow
def test_either_member_alarms_under_one_threshold_offline_and_live(tmp_path, trained, mlp, both):
    fused = tmp_path / "fused"
    scaling = ["--dataset", str(both), "--all-successful", "--episodes", "0:6"]
    assert main(["fuse", str(trained), str(mlp), "--out", str(fused), *scaling]) == 0
    with pytest.raises(fdjax.UserError, match=r"such as \[5\], were used to train or scale"):
        fdjax.calibrate(fused, both, all_successful=True, alpha=0.1, episodes="5:16")
    fdjax.calibrate(fused, both, all_successful=True, alpha=0.1, episodes="6:15")
    result = fdjax.score(fused, both, tmp_path / "scores.parquet", episodes=[6, SEEN_BY_PROBE, KNOCKED])
    assert [item.alarm_frame is not None for item in result.episodes] == [False, True, True]
    assert [item.channel == "probe" for item in result.episodes[1:]] == [True, False]

    with Monitor.load(fdjax.export_bundle(fused, tmp_path / "bundle").folder) as monitor:
        for episode in Dataset(both, DataSettings()).episodes("23:25"):
            rows, vectors, verdicts = episode.rows(), episode.vectors("hidden"), []
            monitor.reset()
            for tick, image in enumerate(episode.images("wrist", range(40))):
                seen = {"wrist": image, "hidden": vectors[tick]}
                verdicts.append(monitor.observe(seen, rows.states[tick], time=tick / 10))
                monitor.act(rows.actions[tick])
            table = pq.read_table(result.path, filters=[("episode_index", "=", episode.meta.index)])
            np.testing.assert_allclose([item.score for item in verdicts[1:]], table["score"], atol=5e-3)
            assert [item.alarm for item in verdicts[1:]] == table["alarm"].to_pylist()
        monitor.reset()
        assert monitor.observe({"wrist": image}, rows.states[0]).fault == "features"


def test_a_fused_run_starts_uncalibrated_and_never_scores_without_its_member(
    tmp_path, calibrated, mlp, rollouts
):
    run = fdjax.fuse(calibrated, mlp, tmp_path / "fused")
    assert list(read_fusion(run).votes) == [WORLD_MODEL, "probe"]
    assert not (run.folder / "calibrations").exists()
    out = tmp_path / "scores.parquet"
    with pytest.raises(fdjax.UserError, match="neither a column 'hidden'"):
        fdjax.score(run.folder, rollouts, out)
    with pytest.raises(fdjax.UserError, match=r"fused under --score\.readout pooled"):
        fdjax.score(run.folder, rollouts, out, overrides={"score.readout": "published"})
    (run.folder / "members/probe.safetensors").unlink()
    with pytest.raises(fdjax.UserError, match="not the one that was fused"):
        fdjax.score(run.folder, rollouts, out)


def test_what_trained_the_probe_cannot_calibrate_the_fusion(tmp_path, trained, mlp):
    again = hidden.write(tmp_path / "again", [31], [False], cameras=[toy.WRIST])
    with pytest.raises(fdjax.UserError, match="used to train"):
        fdjax.calibrate(fdjax.fuse(trained, mlp, tmp_path / "fused").folder, again, alpha=0.5)


def test_mistakes_in_fusing_are_refused(tmp_path, trained, mlp, both):
    for message, arguments, options in [
        ("is a probe", (mlp, trained), {}),
        ("is not a probe", (trained, trained), {}),
        ("no progress estimator", (trained, "progress"), {}),
        ("describe a --dataset", (trained, mlp), {"episodes": "0:5"}),
        ("need 5", (trained, mlp), {"dataset": both, "all_successful": True, "episodes": "0:4"}),
    ]:
        with pytest.raises(fdjax.UserError, match=message):
            fdjax.fuse(*arguments, tmp_path / "fused", **options)
    assert not list(tmp_path.iterdir())
    with pytest.raises(fdjax.UserError, match="not empty"):
        fdjax.fuse(trained, mlp, both)


def test_the_votes_are_scaled_and_a_broken_one_breaks_the_score():
    ensemble = Ensemble({}, {WORLD_MODEL: Scale(0, 1), "probe": Scale(10, 5)})
    progress = np.linspace(0, 1, 4)
    member_scores = {
        "probe": MemberScores(np.array([99, 10, 20, np.nan])),
        "progress": MemberScores(np.full(4, 50), progress, progress > 0.9),
    }
    camera = Reading({"jump": np.array([1.0, 1.0, 9.0]), "stall": np.zeros(3)}, {}, np.ones(3, bool))
    fused = ensemble.fuse(member_scores, camera)
    np.testing.assert_array_equal(largest(fused.levels).scores, [1, 2, np.nan])
    assert list(fused.levels) == ensemble.names(["jump", "stall"]) == ["jump", "stall", "probe"]
    assert largest(fused.levels).top == ("jump", "probe", "probe")
    assert (fused.progress.tolist(), fused.done.tolist()) == (progress[1:].tolist(), [False, False, True])
