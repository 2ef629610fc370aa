import json
import math
import shutil

import numpy as np
import pytest
import toy
from filelock import FileLock

import fdjax
from fdjax.data.windows.pools import Pools
from fdjax.errors import UserError
from fdjax.runs.decoding import CameraFrames, Decoder
from fdjax.runs.encoder import Encoder
from fdjax.runtime.score.migrations import FORMAT_2_CHANNELS
from fdjax.stages import detector_stage

QUICK = {"detector": "nearest", "vae_train.steps": 20}


def weights(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}


@pytest.fixture
def embedded(monkeypatch):
    """Every frame that passes through the trunk."""
    seen, batches = [], Decoder.batches

    def recording(*arguments):
        for order, wanted, frames in batches(*arguments):
            seen.extend(frame.tobytes() for frame in (() if frames is None else frames))
            yield order, wanted, frames

    monkeypatch.setattr(Decoder, "batches", recording)
    return seen


def test_a_small_model_learns_to_tell_true_actions_from_wrong_ones(trained, rollouts):
    result = fdjax.validate(trained, rollouts, episodes="0:8")
    assert result.counterfactual_accuracy > 0.95
    assert (result.episodes, result.windows) == (8, 8 * 33)
    blatant = ("frozen_camera", "blackout", "occlusion", "spliced_scene", "wrong_actions", "bumped_camera")
    assert result.faults.keys() == {*blatant, "standstill", "hovering", "smudge"}
    assert min(result.faults[name].auroc for name in blatant) > 0.9
    assert result.good_enough == (min(fault.auroc for fault in result.faults.values()) >= 0.9)


def test_a_run_with_the_earlier_score_gets_the_pooled_one_without_training_anew(
    tmp_path, trained, demos, rollouts, tiny
):
    earlier = {"score.readout": "channels", "score.channels": FORMAT_2_CHANNELS}
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("pose*", "obstruction*"))
    (before,) = fdjax.train(demos, run, overrides=tiny | earlier).curves(rollouts, 24)
    assert (before.frames[0], before.done) == (7, None)
    np.testing.assert_array_equal(before.scores, np.max(list(before.channels.values()), axis=0))
    assert fdjax.train(demos, run, overrides=tiny).settings.score.readout == "channels"
    fdjax.train(demos, run, overrides=tiny | {"score.readout": "pooled", "score.channels": "default"})
    assert weights(run) == weights(trained)
    (after,), (expected,) = (fdjax.Run.open(each).curves(rollouts, 24) for each in (run, trained))
    np.testing.assert_array_equal(after.scores, expected.scores)


def test_validate_leaves_out_what_was_trained_on(trained, demos):
    held_out = json.loads((trained / "run.json").read_text())["held_out"]
    assert fdjax.validate(trained, demos).episodes == len(held_out) == 4


def test_a_run_describes_itself(trained):
    record = json.loads((trained / "run.json").read_text())
    assert (record["format"], record["settings"]["preset"]) == (3, "small")
    assert record["settings"]["data"]["cameras"] == ["wrist"]
    assert record["settings"]["compute"]["precision"] == "float32"
    assert record["robot"]["anchors"] == [0, 1]
    assert {"jax", "flax", "fdjax"} <= set(record["versions"])
    assert len({item["fingerprint"] for item in record["trained"] + record["held_out"]}) == 24
    assert any((trained / "logs/detector").iterdir())  # The VAE may be another run's, out of the cache.


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch, demos, tiny, trained):
    draws = Pools.draws

    def until_step_300(pools, places, step):
        if step == 300:
            raise RuntimeError("power cut")
        return draws(pools, places, step)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="power cut"):
        patch.setattr(Pools, "draws", until_step_300)
        fdjax.train(demos, tmp_path / "run", overrides=tiny)
    with pytest.raises(UserError, match="has not finished"):
        fdjax.score(tmp_path / "run", demos, tmp_path / "scores.parquet")
    assert (tmp_path / "run/checkpoints/detector/250").is_dir()
    fdjax.train(demos, tmp_path / "run", overrides=tiny)
    assert weights(tmp_path / "run") == weights(trained)


def test_a_schedule_is_sized_by_the_data_and_pools_take_turns(tmp_path, demos, tiny, monkeypatch):
    loaded, load = [], Pools.load
    monkeypatch.setattr(Pools, "load", lambda *given: loaded.append(given[-1]) or load(*given))
    fitted, fit = [], detector_stage.fit
    monkeypatch.setattr(detector_stage, "fit", lambda *given: fitted.append(given[-1]) or fit(*given))
    sized = {"train.passes": 2, "train.keep_best": True, "train.resident_gb": 1e-4, "score.channels": "jump"}
    fdjax.train(demos, tmp_path / "run", overrides=tiny | sized)
    assert (fitted[0].settings.steps, fitted[0].keep_best) == (math.ceil(2 * 20 * 33 / 16), True)
    assert sorted(loaded) == [0, 0, 1, 2]


def test_a_mixed_run_keeps_its_threshold_on_a_cpu_without_bfloat16(calibrated, rollouts, monkeypatch):
    def curve(precision, has_bfloat16):
        monkeypatch.setattr("fdjax.runs.folder.cpu_has_bfloat16", lambda: has_bfloat16)
        return next(fdjax.Run.open(calibrated, {"compute.precision": precision}).curves(rollouts, 24))

    exact, without, rounded = curve("float32", True), curve("mixed", False), curve("mixed", True)
    np.testing.assert_array_equal(without.scores, exact.scores)
    np.testing.assert_array_equal(rounded.thresholds, exact.thresholds)
    assert 0 < np.abs(rounded.scores - exact.scores).max() < 0.1


def test_each_precision_has_latents_of_its_own(trained, rollouts, monkeypatch):
    monkeypatch.setattr("fdjax.runs.folder.cpu_has_bfloat16", lambda: True)
    frames = CameraFrames.of(fdjax.Dataset.open(rollouts).episode(0), "wrist", range(8))
    runs = (fdjax.Run.open(trained, {"compute.precision": name}) for name in ("float32", "mixed", "bfloat16"))
    assert len({Encoder(run.camera_model).key(frames) for run in runs}) == 3


def test_a_folder_is_never_overwritten_by_another_run(tmp_path, run, demos, tiny):
    before = weights(run)
    with pytest.raises(UserError, match="seed is 0, not 1"):
        fdjax.train(demos, run, overrides=tiny | {"seed": 1})
    with pytest.raises(UserError, match="other episodes"):
        fdjax.train(demos, run, episodes="0:20", overrides=tiny)
    with FileLock(run / ".lock"), pytest.raises(UserError, match="Another process"):
        fdjax.train(demos, run, overrides=tiny)
    with pytest.raises(UserError, match="not a run"):
        fdjax.train(demos, tmp_path, overrides=tiny)
    fdjax.train(demos, run, overrides=tiny)
    assert weights(run) == before


@pytest.mark.parametrize(("sample_gb", "cut_off"), [(1, 0), (3e-5, 15 + 2)])
def test_a_frame_is_embedded_once_per_vae(tmp_path, demos, tiny, embedded, sample_gb, cut_off):
    """But for the opening frames of the trained and the held-out episode at which the VAE's sample ends."""
    settings = tiny | QUICK | {"vae.sample_gb": sample_gb}
    fdjax.train(demos, tmp_path / "first", episodes="0:4", overrides=settings)
    assert len(embedded) - cut_off == len(set(embedded)) == 4 * 40 * 2
    fdjax.train(demos, tmp_path / "second", episodes="0:4", overrides=settings | {"model.horizon": 2})
    fdjax.score(tmp_path / "second", demos, tmp_path / "scores.parquet", episodes="0:4")
    assert len(embedded) - cut_off == 4 * 40 * 2
    assert not (tmp_path / "first/sample").exists()


def test_a_changed_video_or_precision_is_embedded_again(tmp_path, trained, embedded):
    data = toy.write(tmp_path / "data", [toy.episode(900)])
    clean = fdjax.score(trained, data, tmp_path / "scores.parquet").episodes[0].peak
    toy.write_video(toy.video_file(data, 0), toy.episode(900, knocked=20).frames)
    assert fdjax.score(trained, data, tmp_path / "scores.parquet").episodes[0].peak > 1.5 * clean
    fdjax.score(trained, data, tmp_path / "scores.parquet", overrides={"compute.precision": "bfloat16"})
    assert len(embedded) == 3 * 40


def test_broken_failed_and_duplicate_episodes_are_left_out_and_recorded(tmp_path, tiny):
    episodes = [toy.episode(seed) for seed in (0, 1, 2, 3, 3, 4)]
    episodes[1].states[7, 0] = np.nan
    data = toy.write(tmp_path / "data", episodes, extra=[{"success": index != 5} for index in range(6)])
    with pytest.raises(UserError, match=r"1 of 6 episodes are unusable.*not finite at row 7"):
        fdjax.train(data, tmp_path / "run", overrides=tiny | QUICK)
    record = fdjax.train(
        data, tmp_path / "run", overrides=tiny | QUICK | {"data.max_broken_share": 0.2}
    ).record
    assert sorted(item.episode_index for item in record.left_out) == [1, 4, 5]
    assert sorted(item.episode_index for item in record.trained + record.held_out) == [0, 2, 3]


def test_precomputed_features_take_the_trunks_place(tmp_path, demos, rollouts, tiny):
    for name, source, knocked, first in (("demos", demos, 99, 0), ("rollouts", rollouts, 24, 100)):
        folder = shutil.copytree(source, tmp_path / name) / "features/policy"
        folder.mkdir(parents=True)
        for index in range(28):
            frames = toy.episode(first + index, knocked=20 if index >= knocked else None).frames
            np.save(folder / f"episode_{index:06d}.npy", frames[:, ::14, ::14].reshape(40, 4, 12) / 128 - 1)
    settings = tiny | {"detector": "nearest", "data.features": "policy", "trunk.weights": "unused"}
    run = fdjax.train(tmp_path / "demos", tmp_path / "run", overrides=settings)
    assert run.record.feature_shape == (2, 2, 12)
    peaks = [
        item.peak for item in fdjax.score(run.folder, tmp_path / "rollouts", tmp_path / "s.parquet").episodes
    ]
    assert min(peaks[24:]) > np.median(peaks[:24])


@pytest.mark.parametrize("detector", ["logpzo", "rnd", "nearest"])
def test_each_baseline_runs_through_the_same_commands(tmp_path, demos, rollouts, tiny, detector):
    fdjax.train(demos, tmp_path / "run", overrides=tiny | {"detector": detector, "train.steps": 200})
    fdjax.calibrate(tmp_path / "run", rollouts, all_successful=True, episodes="0:19")
    scores = fdjax.score(tmp_path / "run", rollouts, tmp_path / "scores.parquet").episodes
    assert all(item.alarm_frame is None for item in scores[:19])
    assert np.mean([item.peak for item in scores[24:]]) > np.mean([item.peak for item in scores[:24]])


def test_two_cameras_share_one_threshold_and_the_alarm_names_the_camera(tmp_path, tiny):
    cameras = (toy.WRIST, "observation.images.top")
    data = toy.write(tmp_path / "data", [toy.episode(seed) for seed in range(18)], cameras=cameras)
    frames = np.roll(toy.episode(17).frames, 1, axis=-1)
    frames[20:] = frames[19]
    toy.write_video(toy.video_file(data, 17, cameras[1]), frames)
    settings = tiny | {"data.cameras": "wrist,top", "train.steps": 200, "augment.relit_copies": 0}
    fdjax.train(data, tmp_path / "run", episodes="0:13", overrides=settings)
    fdjax.calibrate(tmp_path / "run", data, all_successful=True, alpha=0.2, episodes="13:17")
    (result,) = fdjax.score(tmp_path / "run", data, tmp_path / "scores.parquet", episodes="17").episodes
    assert result.channel.startswith("top: ")
    assert 20 <= result.alarm_frame <= 24


def test_episodes_with_one_video_are_all_embedded(tmp_path, monkeypatch, tiny):
    monkeypatch.setattr("fdjax.stages.embedding.cores", lambda: 1)
    episodes = [toy.episode(800 + seed) for seed in range(6)]
    for episode in episodes:
        episode.frames = episodes[0].frames
    data = toy.write(tmp_path / "data", episodes)
    record = fdjax.train(data, tmp_path / "run", overrides=tiny | QUICK).record
    assert len(record.trained + record.held_out) == 6
