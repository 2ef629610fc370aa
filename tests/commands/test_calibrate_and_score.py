import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
from safetensors.numpy import load_file, save_file

import fdjax
from fdjax.cli.main import main
from fdjax.errors import UserError


def rows(run, dataset, folder, **options):
    fdjax.score(run, dataset, folder / "scores.parquet", **options)
    return {
        name: np.array(column)
        for name, column in pq.read_table(folder / "scores.parquet").to_pydict().items()
    }


def test_the_threshold_is_just_above_the_highest_success_and_failures_cross_it(
    tmp_path, calibrated, rollouts
):
    table = rows(calibrated, rollouts, tmp_path)
    assert table["frame_index"][table["episode_index"] == 3].tolist() == list(range(1, 40))
    (threshold,) = set(table["threshold"])
    assert 1 <= threshold / table["score"][table["episode_index"] < 19].max() < 1.15
    np.testing.assert_array_equal(table["alarm"], table["score"] > table["threshold"])
    for index in range(24, 28):
        alarms = table["frame_index"][(table["episode_index"] == index) & table["alarm"]]
        assert 20 <= alarms[alarms >= 20][0] <= 22


def test_calibration_needs_to_know_which_episodes_succeeded(tmp_path, run, rollouts):
    with pytest.raises(UserError, match="--labels FILE, or --all-successful"):
        fdjax.calibrate(run, rollouts)
    labels = tmp_path / "labels.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{index},{index < 24}\n" for index in range(28)))
    (result,) = fdjax.calibrate(run, rollouts, labels=labels).thresholds
    assert result.threshold.count == 24
    assert result.false_alarm_range == pytest.approx((1 - 0.95 ** (1 / 24), 1 - 0.05 ** (1 / 24)))


def test_a_threshold_that_a_failure_has_blinded_is_refused(tmp_path, calibrated, rollouts, capsys):
    run = shutil.copytree(calibrated, tmp_path / "run")
    stored = {path: path.read_bytes() for path in run.glob("calibrations/*")}
    with pytest.raises(UserError, match=r"is blind.*lifted by episode 24 \(\w.*--allow-blind"):
        fdjax.calibrate(run, rollouts, all_successful=True, episodes="6:25")
    assert stored == {path: path.read_bytes() for path in run.glob("calibrations/*")}
    assert main(["export", str(run), "--out", str(tmp_path / "bundle")]) == 0
    assert "The threshold catches" in capsys.readouterr().out

    result = fdjax.calibrate(run, rollouts, all_successful=True, episodes="6:25", allow_blind=True)
    assert result.coverage.blind and result.thresholds[0].suspects == (24,)
    assert fdjax.export_bundle(run, tmp_path / "bundle").coverage == result.coverage


@pytest.mark.parametrize("onset", [0, 3])
def test_a_blackout_alarms_before_the_first_window_is_full(calibrated, onset):
    episode = toy.episode(610)
    episode.frames[onset:] = 0
    (curve,) = fdjax.Run.open(calibrated).curves(toy.in_memory(episode))
    assert onset <= curve.frames[curve.alarms][0] <= onset + 3
    assert not onset or curve.reason.startswith("wrist: ")
    assert not curve.done[curve.alarms.argmax() :].any()


def test_too_few_or_repeated_successes_are_refused(tmp_path, run, rollouts):
    with pytest.raises(UserError, match="needs 19 different successes, but there are 18"):
        fdjax.calibrate(run, rollouts, all_successful=True, episodes="0:18")
    with pytest.raises(UserError, match="band needs 28"):
        fdjax.calibrate(run, rollouts, all_successful=True, band=True, episodes="0:24")
    copies = toy.write(tmp_path / "copies", [toy.episode(500)] * 4)
    with pytest.raises(UserError, match="needs 4 different successes, but there are 1"):
        fdjax.calibrate(run, copies, all_successful=True, alpha=0.2)


def test_trained_and_held_out_episodes_are_recognised_under_other_numbers(tmp_path, run):
    record = json.loads((run / "run.json").read_text())
    seeds = [500, record["trained"][0]["episode_index"], 501, record["held_out"][0]["episode_index"]]
    data = toy.write(tmp_path / "data", [toy.episode(seed) for seed in seeds], ids=[70, 71, 72, 73])
    toy.write_video(
        toy.video_file(data, 71), toy.episode(seeds[1]).frames, codec="mpeg4", options={"b": "1M"}
    )
    with pytest.raises(UserError, match=r"such as \[71, 73\], were used to train or scale"):
        fdjax.calibrate(run, data, all_successful=True, alpha=0.2)


def test_all_successful_does_not_overrule_the_datasets_own_labels(tmp_path, run):
    extra = [{"success": index != 2} for index in range(5)]
    data = toy.write(tmp_path / "data", [toy.episode(500 + index) for index in range(5)], extra=extra)
    with pytest.raises(UserError, match=r"failed, such as \[2\]"):
        fdjax.calibrate(run, data, all_successful=True, alpha=0.2)
    assert fdjax.calibrate(run, data, alpha=0.2).thresholds[0].threshold.count == 4


def test_thresholds_per_task_and_as_a_band(tmp_path, run, rollouts):
    episodes = [replace(toy.episode(500 + index), task="abc"[index // 4]) for index in range(9)]
    data = toy.write(tmp_path / "data", episodes)
    result = fdjax.calibrate(run, data, all_successful=True, alpha=0.2, per_task=True, episodes="0:8")
    table = rows(run, data, tmp_path, episodes="0:8")
    for item, members in zip(
        result.thresholds, (table["episode_index"] < 4, table["episode_index"] >= 4), strict=True
    ):
        assert set(table["threshold"][members]) == {item.threshold.height} == {table["score"][members].max()}
    with pytest.raises(UserError, match="none for 'c'"):
        rows(run, data, tmp_path)
    fdjax.calibrate(run, rollouts, all_successful=True, alpha=0.1, band=True, episodes="0:24")
    table = rows(run, rollouts, tmp_path, episodes="24")
    assert len(set(table["threshold"])) > 10
    assert table["alarm"].any()


def test_a_threshold_belongs_to_its_settings_precision_and_weights(tmp_path, calibrated, rollouts):
    for name, value, message in (
        ("score.steps", 2, "score.steps is 1, not 2"),
        ("compute.precision", "bfloat16", "precision is float32, not bfloat16"),
        ("model.width", 64, "Training fixed this"),
    ):
        with pytest.raises(UserError, match=message):
            rows(calibrated, rollouts, tmp_path, overrides={name: value})
    run = shutil.copytree(calibrated, tmp_path / "run")
    tensors = load_file(run / "detector.safetensors")
    save_file({name: value * 1.01 for name, value in tensors.items()}, run / "detector.safetensors")
    with pytest.raises(UserError, match="there, weights is"):
        rows(run, rollouts, tmp_path)


def test_the_published_score_and_the_forward_error_can_be_chosen(tmp_path, trained, rollouts):
    published, forward = (
        rows(trained, rollouts, tmp_path, episodes="24", overrides={"score.readout": name})
        for name in ("published", "forward")
    )
    assert "alarm" not in published
    # A sum of squares of 4 * 4 * 4 roughly standard normals, until the knock.
    assert 20 < np.median(published["score"][:13]) < 130
    for table in (published, forward):
        assert table["score"][13:17].min() > table["score"][:13].max()


def test_a_score_depends_neither_on_later_frames_nor_on_the_batch(tmp_path, trained):
    whole = toy.episode(600)
    cut = toy.Toy(whole.states[:29], whole.actions[:29].copy(), whole.frames[:29])
    cut.actions[-1] += 5
    data = toy.write(tmp_path / "data", [whole, cut])
    for index, item in enumerate((whole, cut)):
        toy.write_video(toy.video_file(data, index), item.frames, options={"qp": "0"})
    expected = rows(trained, data, tmp_path, episodes="0")["score"][:28]
    shortened = rows(trained, data, tmp_path, episodes="1", overrides={"compute.batch": 5})["score"]
    np.testing.assert_allclose(shortened, expected, atol=2e-3)


def test_one_model_takes_any_source_rate(tmp_path, calibrated):
    peaks = []
    for fps in (10, 20, 30):
        data = toy.write(tmp_path / str(fps), [toy.episode(601, 4 * fps, fps)], fps)
        table = rows(calibrated, data, tmp_path)
        assert table["frame_index"].tolist() == list(range(fps // 10, 4 * fps, fps // 10))
        peaks.append(table["score"].max())
    np.testing.assert_allclose(peaks, peaks[0], atol=0.3)


def test_what_cannot_be_scored_is_never_free_of_alarms(tmp_path, calibrated):
    episodes = [
        toy.episode(602),
        toy.episode(603, length=7),
        toy.episode(604),
        toy.episode(605),
        toy.episode(606),
    ]
    episodes[2].actions[30] = np.inf
    data = toy.write(tmp_path / "data", episodes)
    toy.video_file(data, 3).write_bytes(b"not a video")
    toy.write_video(toy.video_file(data, 4), episodes[4].frames[:39])
    result = fdjax.score(calibrated, data, tmp_path / "scores.parquet")
    reasons = ["too short", "not finite at row 30", "cannot be decoded", "39 frames"]
    assert all(reason in item.reason for reason, item in zip(reasons, result.unscored, strict=True))
    broken = [row for row in pq.read_table(result.path).to_pylist() if row["episode_index"]]
    assert [(row["episode_index"], row["alarm"]) for row in broken] == [
        (index, True) for index in (1, 2, 3, 4)
    ]


def test_another_robot_is_refused_but_another_scene_alarms(tmp_path, calibrated):
    item = toy.episode(607)
    for name, options, message in (
        ("camera", {"cameras": ["observation.images.top"]}, "no camera 'wrist'. It has: top"),
        (
            "joints",
            {"joints": toy.JOINTS[::-1]},
            r"\(tilt.pos, pan.pos\), but training had 2 \(pan.pos, tilt.pos\)",
        ),
    ):
        with pytest.raises(UserError, match=message):
            rows(calibrated, toy.write(tmp_path / name, [item], **options), tmp_path)
    radians = toy.Toy(np.radians(item.states), np.radians(item.actions), item.frames)
    with pytest.raises(UserError, match="other units"):
        rows(calibrated, toy.write(tmp_path / "radians", [radians]), tmp_path)
    elsewhere = toy.write(tmp_path / "scene", [replace(item, frames=255 - item.frames[..., ::-1])])
    assert rows(calibrated, elsewhere, tmp_path)["alarm"].mean() > 0.5


def test_a_moved_run_needs_neither_its_cache_nor_its_trunks_folder(
    tmp_path, monkeypatch, calibrated, rollouts
):
    expected = rows(calibrated, rollouts, tmp_path, episodes="5")
    moved = shutil.copytree(calibrated, tmp_path / "moved")
    record = json.loads((moved / "run.json").read_text())
    record["settings"]["trunk"]["weights"] = "/nowhere"
    (moved / "run.json").write_text(json.dumps(record))
    monkeypatch.setenv("FDJAX_CACHE", str(tmp_path / "empty"))
    np.testing.assert_equal(rows(moved, rollouts, tmp_path, episodes="5"), expected)


def test_scores_replace_only_scores(tmp_path, trained, rollouts):
    theirs = shutil.copy(toy.data_file(rollouts, 0), tmp_path / "theirs.parquet")
    with pytest.raises(UserError, match="not a scores file"):
        fdjax.score(trained, rollouts, theirs)
    with pytest.raises(UserError, match="inside the dataset"):
        fdjax.score(trained, rollouts, rollouts / "data/scores.parquet")
    assert theirs.read_bytes() == toy.data_file(rollouts, 0).read_bytes()


def test_evaluate_counts_neither_calibration_episodes_nor_early_alarms(tmp_path, calibrated, rollouts):
    lines = [f"{index},1,," if index < 24 else f"{index},0,20,knocked" for index in range(28)]
    (tmp_path / "labels.csv").write_text("\n".join(["episode_index,success,onset_frame,mode", *lines]))
    result = fdjax.evaluate(calibrated, rollouts, tmp_path / "report", labels=tmp_path / "labels.csv")
    metrics = json.loads(result.metrics_path.read_text())
    assert (metrics["detection_rate"], metrics["auroc"]) == (1, 1)
    assert metrics["time_to_alarm"] <= 0.2
    assert metrics["false_alarm_rate"] in (0, 0.2, 0.4)
    assert "knocked" in result.report_path.read_text()
