"""A detector from outside: through the sharded loop, a sweep and an export."""

import os
import subprocess
import sys

import numpy as np
import pytest
import toy
import yaml
from outside import BRIEF, EXAMPLES, flags, live
from safetensors.numpy import load_file

import fdjax
from fdjax.runtime import Monitor

PLUGIN = EXAMPLES / "forecast_detector.py"
FORECAST = {"detector": "forecast_detector:Forecast", "detector_options.width": 16, "train.steps": 150}


@pytest.fixture(scope="module")
def forecast(tmp_path_factory, demos, tiny):
    folder = tmp_path_factory.mktemp("runs") / "forecast"
    return fdjax.train(demos, folder, overrides=tiny | FORECAST, plugins=PLUGIN).folder


def test_it_detects_offline_and_live(forecast, rollouts, tmp_path):
    run = fdjax.Run.open(forecast, plugins=PLUGIN)
    assert run.detector.change.kernel.shape == (16, 4)
    fdjax.calibrate(run, rollouts, all_successful=True, episodes="0:19")
    episode = toy.episode(124, knocked=20)
    (curve,) = run.curves(toy.in_memory(episode))
    surprise = curve.channels["wrist: worst patches"]
    assert surprise[curve.frames >= 20].max() > 1.5 * surprise[curve.frames < 20].max()
    assert curve.alarms[curve.frames >= 20].any()

    exported = fdjax.export_bundle(run, tmp_path / "bundle")
    with pytest.raises(fdjax.UserError, match="--plugin forecast_detector_torch"):
        Monitor.load(exported.folder, plugins=PLUGIN)
    verdicts = live(Monitor.load(exported.folder, plugins=EXAMPLES / "forecast_detector_torch.py"), episode)
    np.testing.assert_allclose([verdict.score for verdict in verdicts], curve.scores, atol=5e-3)


def test_without_a_pytorch_model_the_export_says_so(forecast, tmp_path, monkeypatch):
    run = fdjax.Run.open(forecast, plugins=PLUGIN)
    monkeypatch.setattr(type(run.detector), "torch_model", "")
    with pytest.raises(fdjax.UserError, match="works offline, but has no PyTorch model"):
        fdjax.export_bundle(run, tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"detector_options.depth": 2}, "no setting 'detector_options.depth'.* takes width"),
        ({"detector_options.width": "wide"}, "detector_options.width is 'wide'"),
        ({"detector": "rnd"}, "rnd takes none"),
        ({"detector": "forecast_detector:dataclass"}, "is no Detector"),
        ({"detector": "forecast_detector.Forecast"}, "package.module:Name"),
        ({"detector": "no_such_module:Forecast"}, "Cannot import no_such_module"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(demos, tiny, tmp_path, settings, message):
    with pytest.raises(fdjax.UserError, match=message):
        fdjax.train(demos, tmp_path / "run", overrides=tiny | FORECAST | settings, plugins=PLUGIN)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_four_devices_with_sharded_parameters_learn_what_one_does(forecast, demos, tiny, tmp_path):
    settings = flags(tiny | FORECAST | {"cluster.shard_parameters": True})
    command = [sys.executable, "-m", "fdjax", "train", demos, "--out", tmp_path / "run", "--plugin", PLUGIN]
    subprocess.run([*command, *settings], env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"}, check=True)
    one, four = (load_file(folder / "detector.safetensors") for folder in (forecast, tmp_path / "run"))
    for name, tensor in one.items():
        np.testing.assert_allclose(four[name], tensor, atol=2e-3)


@pytest.mark.slow
def test_a_sweep_varies_its_own_setting(demos, rollouts, tiny, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("episode_index,success\n" + "".join(f"{i},{int(i < 24)}\n" for i in range(28)))
    sweep = {
        "plugins": [str(PLUGIN)],
        "settings": tiny | BRIEF | {"detector": FORECAST["detector"]},
        "grid": {"detector_options.width": [4, 8]},
    }
    (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    status = fdjax.sweep.launch(
        file, tmp_path / "out", train=str(demos), dev=str(rollouts), dev_labels=str(labels)
    )
    assert len(status.having("finished")) == 2
    for group in fdjax.sweep.collect(tmp_path / "out").ranking:
        run = fdjax.Run.open(tmp_path / "out" / group.points[0].run, plugins=PLUGIN)
        assert run.detector.change.kernel.shape[0] == group.values["detector_options.width"]
        assert group.mean("auroc") > 0.9


def test_after_an_edit_training_does_not_pass_for_done(forecast, demos, tiny, tmp_path):
    (edited := tmp_path / PLUGIN.name).write_text(PLUGIN.read_text().replace("nnx.relu", "nnx.tanh"))
    with pytest.raises(fdjax.UserError, match="trained with other code for its detector"):
        fdjax.train(demos, forecast, overrides=tiny | FORECAST, plugins=edited)
