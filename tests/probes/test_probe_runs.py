import json
import shutil

import hidden
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy

import fdjax
from fdjax.cli.main import main
from fdjax.runtime import Monitor
from fdjax.runtime.command import main as robot_main

MLP = hidden.QUICK | {"detector": "mlp"}


def call(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def play(monitor, vectors):
    monitor.reset()
    for tick, vector in enumerate(vectors):
        verdict = monitor.observe({"hidden": vector}, None, time=tick / 10)
        after = monitor.act([0.0])
        yield after if tick == 0 else verdict


@pytest.mark.parametrize("kind", ["mlp", pytest.param("lstm", marks=pytest.mark.slow)])
def test_from_labelled_rollouts_to_live_alarms(tmp_path, capsys, labelled, trials, kind):
    run, labels = tmp_path / "run", tmp_path / "labels.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{i},{i % 3 > 0}\n" for i in range(36)))
    settings = [f"--{name}={value}" for name, value in hidden.QUICK.items() if name.startswith("probe.")]
    arguments = ("--detector", kind, "--features", "hidden", "--labels", labels, *settings)
    assert call(capsys, "train", labelled, "--out", run, *arguments)[0] == 0
    assert "Band height" in call(capsys, "calibrate", run, trials, "--episodes", "0:28")[1]
    assert call(capsys, "score", run, trials, "--out", tmp_path / "scores.parquet")[0] == 0
    assert call(capsys, "evaluate", run, trials, "--out", tmp_path / "report")[0] == 0
    metrics = json.loads((tmp_path / "report/metrics.json").read_text())
    assert metrics["detection_rate"] == metrics["equal_length_auroc"] == 1
    assert metrics["false_alarm_rate"] < 0.2 < metrics["alpha_swept_area"]
    assert call(capsys, "export", run, "--out", tmp_path / "bundle")[0] == 0
    with Monitor.load(tmp_path / "bundle") as monitor:
        for index in (30, 39):
            rows = pq.read_table(tmp_path / "scores.parquet", filters=[("episode_index", "=", index)])
            verdicts = list(play(monitor, np.load(hidden.side_file(trials, index))))
            np.testing.assert_allclose([item.score for item in verdicts], rows["score"], rtol=1e-4)
            assert [item.alarm for item in verdicts] == rows["alarm"].to_pylist()


def test_the_band_refuses_too_few_successes_and_those_of_training(probe, labelled, trials):
    with pytest.raises(fdjax.UserError, match="band needs 28 different successes, but there are 27"):
        fdjax.calibrate(probe, trials, episodes="0:27")
    assert not fdjax.calibrate(probe, trials, episodes="0:19", band=False).band
    with pytest.raises(fdjax.UserError, match="used to train"):
        fdjax.calibrate(probe, labelled, alpha=0.2)


BREAKAGES = {
    "is not finite": lambda vectors: np.where(np.arange(len(vectors))[:, None] == 9, np.nan, vectors),
    "has 5 numbers": lambda vectors: vectors[:, :5],
    "is all zero": lambda vectors: 0 * vectors,
    "has not changed": lambda vectors: vectors[:1].repeat(len(vectors), axis=0),
    "times as far": lambda vectors: -1000 * np.abs(vectors),
}


def test_broken_features_are_never_free_of_alarms(tmp_path, probe, trials):
    fdjax.calibrate(probe, trials)
    broken, intact = shutil.copytree(trials, tmp_path / "broken"), hidden.states(0, 24, failed=False)
    hidden.side_file(broken, 0).unlink()
    for index, change in enumerate(BREAKAGES.values(), start=1):
        np.save(hidden.side_file(broken, index), change(np.load(hidden.side_file(broken, index))))
    result = fdjax.score(probe, broken, tmp_path / "scores.parquet", episodes="0:6")
    for item, symptom in zip(result.unscored, ["is missing", *BREAKAGES], strict=True):
        assert symptom in item.reason
    assert pq.read_table(result.path)["alarm"].to_pylist() == [True] * 6
    with pytest.raises(fdjax.UserError, match="Cannot calibrate on episode 0"):
        fdjax.calibrate(probe, broken)
    with Monitor.load(fdjax.export_bundle(probe, tmp_path / "bundle").folder) as monitor:
        changes = BREAKAGES | {"there is no": lambda _: [None], "not a vector": lambda _: ["text"]}
        for symptom, change in changes.items():
            verdict = list(play(monitor, change(intact)))[-1]
            assert verdict.alarm and verdict.fault == "features" and symptom in verdict.reason


def test_a_probe_is_calibrated_on_the_robot_with_a_band(tmp_path, capsys, probe):
    bundle = fdjax.export_bundle(probe, tmp_path / "bundle").folder
    with Monitor.load(bundle, log_only=True) as monitor:
        for seed in range(6):
            list(play(monitor, hidden.states(seed, 10, failed=False)))
        monitor.end()
    assert robot_main(["mark", str(bundle), "--success", *"123456"]) == 0
    assert robot_main(["calibrate", str(bundle), "--alpha", "0.2"]) == 0
    assert "Band height" in capsys.readouterr().out
    with Monitor.load(bundle) as monitor:
        assert list(play(monitor, hidden.states(9, 20, failed=True)))[-1].alarm


def test_another_domain_with_other_joints_and_frame_rate_can_calibrate(tmp_path, probe):
    episodes = [toy.episode(seed, 60, fps=30) for seed in range(200, 207)]
    for episode in episodes:
        episode.states, episode.actions = episode.states[:, :1] / 57, episode.actions[:, :1] / 57
    other = toy.write(tmp_path / "other", episodes, fps=30, cameras=(), joints=["wheel"])
    hidden.add(other, [0.5 + hidden.states(seed, 60, failed=seed == 206) for seed in range(200, 207)])
    fdjax.calibrate(probe, other, all_successful=True, alpha=0.2, episodes="0:6")
    result = fdjax.score(probe, other, tmp_path / "scores.parquet", episodes="6")
    assert result.episodes[0].alarm_frame is not None
    assert pq.read_table(result.path)["frame_index"].to_pylist() == list(range(0, 60, 3))


def test_mistakes_are_refused_before_anything_is_written(tmp_path, mlp, labelled, trials):
    unlabelled = hidden.add(toy.write(tmp_path / "plain", [toy.episode(0)], cameras=()), [np.ones((40, 2))])
    narrow = shutil.copytree(trials, tmp_path / "narrow")
    np.save(hidden.side_file(narrow, 3), np.load(hidden.side_file(narrow, 3))[:, :2])
    for message, dataset, options in [
        ("--features NAME", labelled, {"overrides": {"detector": "lstm"}}),
        ("neither a column 'other'", labelled, {"overrides": MLP | {"data.features": "other"}}),
        ("Give --labels", unlabelled, {}),
        ("34 successes and 0 failures", trials, {"episodes": "0:34"}),
        ("2 datasets and 1 labels files", [labelled, trials], {"labels": "labels.csv"}),
        ("but 2 in episode 3", narrow, {}),
    ]:
        with pytest.raises(fdjax.UserError, match=message):
            fdjax.train(dataset, tmp_path / "run", **{"overrides": MLP} | options)
    assert not (tmp_path / "run").exists()
    with pytest.raises(fdjax.UserError, match="no world model"):
        fdjax.validate(mlp, trials)


def test_the_same_run_is_found_finished_and_other_labels_are_another_run(tmp_path, probe, labelled):
    before = (probe / "detector.safetensors").stat()
    fdjax.train(labelled, probe, overrides=MLP)
    assert (probe / "detector.safetensors").stat().st_mtime_ns == before.st_mtime_ns
    labels = tmp_path / "labels.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{i},{i % 2}\n" for i in range(36)))
    with pytest.raises(fdjax.UserError, match="other episodes"):
        fdjax.train(labelled, probe, labels=labels, overrides=MLP)
