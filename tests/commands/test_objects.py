"""Runs, datasets and labels as objects; scores, latents and modules in memory."""

import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy

import fdjax
from fdjax.runtime.score.windows import Cut
from fdjax.training.inference import Inference

NEW_CHANNEL = """
from .protocol import Channel

class Reach(Channel):
    name, history = "reach", 1

    def read(self, trace):
        return trace.trajectory.states[:, 0]

    def explain(self, trace):
        return "It reached far."
"""
WITH_IT = """
import sys, fdjax
stored, run, demos, rollouts, settings = sys.argv[1:]
(before,) = fdjax.Run.open(stored).curves(rollouts, [24])
extended = fdjax.train(demos, run, overrides=eval(settings) | {"score.channels": "default"})
(after,) = extended.curves(rollouts, [24])
assert before.alarms.any() and set(after.channels) - set(before.channels) == {"reach"}
"""


def test_every_function_takes_the_run_that_train_gives_a_dataset_and_a_mapping(
    run, demos, rollouts, tiny, tmp_path
):
    trained, dataset = (
        fdjax.train(fdjax.Dataset.open(demos), run, overrides=tiny),
        fdjax.Dataset.open(rollouts),
    )
    labels = {index: index < 24 for index in range(28)}
    assert next(trained.curves(dataset)).alarms is None
    assert (
        fdjax.calibrate(trained, dataset, labels=labels, episodes="0:19").thresholds[0].threshold.count == 19
    )
    assert fdjax.validate(trained, dataset, episodes="0:2").episodes == 2
    assert fdjax.score(trained, dataset, tmp_path / "scores.parquet", episodes=[24]).episodes[0].alarm_frame
    report = fdjax.evaluate(trained, dataset, tmp_path / "report", labels=labels, episodes="22:26")
    assert report.metrics["auroc"] == 1
    assert fdjax.export_bundle(trained, tmp_path / "bundle").calibration.episodes == 19


def test_curves_are_the_rows_of_the_scores_file(calibrated, rollouts, tmp_path):
    run = fdjax.Run.open(calibrated)
    result = fdjax.score(run, rollouts, tmp_path / "scores.parquet", episodes="23:25")
    curves, rows = list(run.curves(rollouts, "23:25")), pq.read_table(result.path)
    for column, field in {"score": "scores", "alarm": "alarms", "frame_index": "frames"}.items():
        np.testing.assert_array_equal(rows[column], np.concatenate([getattr(each, field) for each in curves]))
    assert len(curves[1].channels) == 11
    for name in curves[1].channels:
        np.testing.assert_array_equal(
            rows[f"channel.{name}"], np.concatenate([c.channels[name] for c in curves])
        )
    np.testing.assert_array_equal(rows["done"], np.concatenate([each.done for each in curves]))
    assert curves[1].reason == result.episodes[1].reason
    assert curves[1].reason.startswith(f"{result.episodes[1].channel} took the score to") and curves[
        1
    ].reason.endswith(".")


def test_an_episode_that_cannot_be_scored_alarms(calibrated):
    run, dataset = fdjax.Run.open(calibrated), toy.in_memory(toy.episode(100), toy.episode(101, length=5))
    good, short = run.curves(dataset)
    assert not good.fault and "too short" in short.fault
    assert (
        short.alarms.all() and np.isnan(short.scores).all() and short.channels.keys() == good.channels.keys()
    )
    with pytest.raises(fdjax.UserError, match=r"episode 1 .*too short"):
        list(run.latents(dataset))


def test_the_modules_give_the_latents_and_the_published_score(trained):
    run, episode = fdjax.Run.open(trained, {"score.readout": "published"}), toy.episode(100, length=12)
    (latents,), (curve,) = run.latents(toy.in_memory(episode)), run.curves(toy.in_memory(episode))
    features = run.trunk.features(episode.frames)
    unit = (features / np.linalg.norm(features, axis=-1, keepdims=True)).astype(np.float16)
    np.testing.assert_allclose(run.vae(unit), latents.cameras["wrist"], atol=2e-2)
    solve = jax.jit(jax.vmap(lambda window: run.detector.evidence(window, run.settings.score)))
    surprise = solve(run.windows(latents.trajectory)).surprise
    np.testing.assert_allclose(surprise.sum(axis=(1, 2, 3)), curve.scores, rtol=1e-3)


def test_an_open_run_keeps_its_overrides(trained):
    run = fdjax.Run.open(fdjax.Run.open(trained, {"score.solver": "heun"}), {"score.channels": "stall,jump"})
    assert (run.settings.score.solver, run.settings.score.channels) == ("heun", ("stall", "jump"))
    assert list(next(run.curves(toy.in_memory(toy.episode(100)))).channels) == ["stall", "wrist: jump"]
    with pytest.raises(fdjax.UserError, match="There is no channel 'stal'"):
        fdjax.Run.open(run, {"score.channels": "stal"})


def test_each_ode_is_solved_once(run, tmp_path, monkeypatch):
    solved, launch = [], Inference.launch

    def counting(self, batch, *shared):
        solved.append(isinstance(batch, Cut))
        return launch(self, batch, *shared)

    monkeypatch.setattr(Inference, "launch", counting)
    episodes = [toy.episode(700 + seed, length=12) for seed in range(4)]
    dataset = toy.in_memory(*episodes)
    fdjax.calibrate(run, dataset, all_successful=True, alpha=0.2)
    assert sum(solved) >= 4
    solved.clear()
    first = fdjax.score(run, dataset, tmp_path / "scores.parquet")
    fdjax.evaluate(run, dataset, tmp_path / "report")
    assert not solved
    episodes[0].actions[5] += 3
    assert fdjax.score(run, dataset, tmp_path / "scores.parquet").episodes[1:] == first.episodes[1:]
    assert solved == [True]


@pytest.mark.slow
def test_a_built_in_channel_is_one_new_file_and_stored_runs_keep_their_thresholds(
    calibrated, run, demos, rollouts, tiny, tmp_path
):
    shutil.copytree(Path(fdjax.__file__).parent, tmp_path / "fdjax", ignore=shutil.ignore_patterns("sample"))
    (tmp_path / "fdjax/runtime/score/channels/reach.py").write_text(NEW_CHANNEL)
    command = [sys.executable, "-c", WITH_IT, calibrated, run, demos, rollouts, repr(tiny)]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0
