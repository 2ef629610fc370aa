import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toy
from robot.replaying import SCRIPT, compare_with_score

import fdjax
from fdjax.cli.main import main
from fdjax.detectors.world_model.inverse_transport import InverseTransport
from fdjax.encoders.vae import Vae
from fdjax.errors import UserError
from fdjax.runtime import Monitor, MonitorError
from fdjax.runtime.bundle.folder import Bundle
from fdjax.runtime.torch_models import branches


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record["settings"])
    (run / "run.json").write_text(json.dumps(record))


def test_the_installed_runtime_matches_score_at_10_and_30_fps(tmp_path, bundle, calibrated, rollouts):
    before, site = contents(bundle), tmp_path / "site"
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, bundle / "runtime", bundle / "plugin"], check=True)
    assert contents(bundle) == before
    assert (site / "bin/fdjax-robot").is_file() and list(site.glob("lerobot_robot_fdjax-*.dist-info"))
    fast = [toy.episode(200, 120, 30), toy.episode(201, 120, 30, knocked=60)]
    datasets = {rollouts: "22:26", toy.write(tmp_path / "fast", fast, fps=30): None}
    start = (
        f"import runpy, sys; sys.path.insert(0, {str(site)!r}); "
        "sys.modules.update(dict.fromkeys(['jax', 'flax', 'fdjax', 'scipy', 'pydantic', 'jaxtyping'])); "
        f"runpy.run_path({str(SCRIPT)!r})"
    )
    worst, alarms = compare_with_score([sys.executable, "-c", start], calibrated, bundle, datasets, tmp_path)
    assert worst < 1e-3
    assert any(alarms) and not all(alarms)


def test_the_manifest_covers_every_file_and_none_is_a_pickle(exported):
    manifest = Bundle.open(exported).manifest
    files = {path.as_posix() for path, content in contents(exported).items() if content is not False}
    assert files == {*manifest.files, "manifest.json"}
    assert {Path(name).suffix for name in files} == {
        ".json",
        ".safetensors",
        ".py",
        ".toml",
        ".html",
        ".css",
        ".js",
    }
    assert (manifest.cameras, manifest.rate, manifest.robot.state_names) == (
        ("wrist",),
        10,
        tuple(toy.JOINTS),
    )
    assert (manifest.calibration.alpha, manifest.calibration.episodes) == (0.05, 19)


def test_exporting_again_keeps_what_the_robot_and_its_user_wrote(bundle, calibrated, capsys):
    (bundle / "robot/rollouts").mkdir(parents=True)
    (bundle / "robot/rollouts/0001.jsonl").write_text("log")
    (bundle / "notes.txt").write_text("mine")
    before = contents(bundle)
    (bundle / "vae.safetensors").write_text("damaged")
    assert main(["export", str(calibrated), "--out", str(bundle)]) == 0
    assert "19 successes" in capsys.readouterr().out
    assert contents(bundle) == before
    assert list(bundle.parent.iterdir()) == [bundle]

    bundle.rename(bundle.with_name(".bundle.replaced-by-fdjax"))
    fdjax.export_bundle(calibrated, bundle)
    assert contents(bundle) == before


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_another_folder_is_never_replaced(tmp_path, calibrated, capsys, name):
    (tmp_path / name).write_text('{"files": {}}')
    assert main(["export", str(calibrated), "--out", str(tmp_path)]) == 2
    assert "is not a bundle" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("module", "name", "value", "message"),
    [
        (branches, "_LEAST_SPREAD", 0.04, "PyTorch and JAX differ"),
        (Vae, "training_only", "", "no use for the tensor decoder"),
        (InverseTransport, "training_only", "model.pool", "lack model.pool"),
    ],
)
def test_a_pytorch_model_that_differs_leaves_the_old_bundle(
    bundle, calibrated, monkeypatch, module, name, value, message
):
    before = contents(bundle)
    monkeypatch.setattr(module, name, value)
    with pytest.raises(UserError, match=message):
        fdjax.export_bundle(calibrated, bundle)
    assert contents(bundle) == before and list(bundle.parent.iterdir()) == [bundle]


def test_an_uncalibrated_run_gives_a_bundle_with_a_provisional_threshold(tmp_path, trained, capsys):
    assert main(["export", str(trained), "--out", str(tmp_path / "bundle")]) == 0
    assert "provisional" in capsys.readouterr().out
    assert Monitor.load(tmp_path / "bundle").thresholds.of("").provisional


def test_a_baseline_is_refused(tmp_path, run):
    edit_record(run, lambda settings: settings.update(detector="rnd"))
    with pytest.raises(UserError, match="baseline rnd"):
        fdjax.export_bundle(run, tmp_path / "bundle")


def test_a_bfloat16_threshold_is_made_again_in_float32(tmp_path, run, rollouts, demos, exported):
    edit_record(run, lambda settings: settings["compute"].update(precision="bfloat16"))
    dataset = shutil.copytree(rollouts, tmp_path / "rollouts")
    rough = fdjax.calibrate(run, dataset, all_successful=True, episodes="0:19").thresholds[0].threshold
    moved = dataset.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"are not at .* Give --dataset"):
        fdjax.export_bundle(run, tmp_path / "bundle")
    with pytest.raises(UserError, match="lacks 19 calibration episodes"):
        fdjax.export_bundle(run, tmp_path / "bundle", dataset=demos)
    assert not (tmp_path / "bundle").exists()
    shipped = fdjax.export_bundle(run, tmp_path / "bundle", dataset=moved).calibration.threshold("")
    assert shipped != rough
    assert np.isclose(
        shipped.height, Bundle.open(exported).manifest.calibration.threshold("").height, rtol=1e-6
    )
    assert fdjax.export_bundle(run, tmp_path / "bundle").calibration.threshold("") == shipped


@pytest.mark.parametrize(
    "name", ["trunk.safetensors", "sample.safetensors", "runtime/fdjax_runtime/live/guard.py"]
)
def test_a_damaged_file_is_refused(bundle, name):
    damaged = bytearray((bundle / name).read_bytes())
    damaged[-2] ^= 1
    (bundle / name).write_bytes(damaged)
    with pytest.raises(MonitorError, match=f"{name} is missing or damaged"):
        Monitor.load(bundle)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"height": ', '"height": 1', "changed or damaged"),
        ('"format": 3', '"format": 4', "bundle format 4"),
        ("}", "", "is damaged"),
    ],
)
def test_a_changed_manifest_is_refused(bundle, old, new, message):
    (bundle / "manifest.json").write_text((bundle / "manifest.json").read_text().replace(old, new))
    with pytest.raises(MonitorError, match=message):
        Monitor.load(bundle)


def test_loading_refuses_a_runtime_that_scores_the_sample_otherwise(bundle, monkeypatch):
    monkeypatch.setattr(branches, "_LEAST_SPREAD", 0.3)
    with pytest.raises(MonitorError, match="sample differs"):
        Monitor.load(bundle)


def test_exporting_again_keeps_what_users_put_among_the_code(calibrated, bundle):
    own = {"plugin/notes.txt": "mine", "runtime/fdjax_runtime/extra/hook.py": "mine too"}
    for name, text in own.items():
        (bundle / name).parent.mkdir(exist_ok=True)
        (bundle / name).write_text(text)
    (bundle / "plugin/lerobot_robot_fdjax/__init__.py").write_text("edited")
    for _ in range(2):
        fdjax.export_bundle(calibrated, bundle)
    assert {name: (bundle / name).read_text() for name in own} == own
    assert [path.read_text() for path in bundle.rglob("*.edited-*")] == ["edited"]
    assert "GuardedFollower" in (bundle / "plugin/lerobot_robot_fdjax/__init__.py").read_text()


def test_a_guessed_rate_is_not_exported(run, tmp_path):
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"rate_is_guessed": True}))
    with pytest.raises(UserError, match="states no frame rate"):
        fdjax.export_bundle(run, tmp_path / "bundle")
    fdjax.export_bundle(run, tmp_path / "bundle", overrides={"data.fps": 5})
    assert json.loads((tmp_path / "bundle/manifest.json").read_text())["rate"] == 5
