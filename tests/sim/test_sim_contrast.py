"""Contrast sets of a user's own policy and environment: the manual's example, and mistakes in it."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fdjax.cli.main import main
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import read_labels
from fdjax.errors import UserError
from fdjax.sim import Label, contrast_sets, recording

EXAMPLE = (Path(__file__).parents[2] / "examples" / "reach.py").read_text(encoding="utf-8")


@pytest.fixture
def example():
    names = {}
    exec(EXAMPLE, names)
    return names["Homing"](), names["Reach"]()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "reach.py").write_text(EXAMPLE, encoding="utf-8")
    yield tmp_path
    sys.modules.pop("reach", None)


def episodes(root):
    return Dataset(root, DataSettings()).episodes()


def test_the_manuals_example_records_families(folder, capsys):
    command = "sim contrast --policy reach.py:Homing --environment reach.py:Reach --families 2 --out sets"
    assert main(command.split()) == 0
    assert re.search(r"none +2 +2 \(100%\)", capsys.readouterr().out)
    found = episodes("sets")
    assert [episode.meta.perturbation for episode in found] == ["", "visual", "language", "joint"] * 2
    assert [episode.meta.family == found[0].meta.family for episode in found] == [True] * 4 + [False] * 4
    assert {episode.meta.task for episode in found} == {"Go home."}
    assert found[2].meta.fields["instruction"] == "Return to the start."
    assert found[0].dataset.action_names == ("dx", "dy")
    assert next(found[1].images("top", [0])).mean() == pytest.approx(60, abs=3)
    plain, visual, language, _ = (episode.rows().states for episode in found[:4])
    assert (plain == language).all() and (plain[0] == visual[0]).all() and (plain[-1] != visual[-1]).any()
    # The environment changes one array in place, and yet each row is its own frame's.
    np.testing.assert_allclose(found[0].vectors("hidden"), plain / 4, atol=1e-6)
    np.testing.assert_allclose(np.diff(plain, axis=0)[:, :2], found[0].rows().actions[:-1], atol=1e-6)


def test_a_family_keeps_its_name_across_datasets_and_another_seed_shares_none(example, tmp_path):
    def families(name, **options):
        successes = contrast_sets(tmp_path / name, *example, cameras=[], **options)
        found = episodes(tmp_path / name)
        assert not found[0].dataset.cameras
        assert sum(successes.values()) == sum(label.success for label in read_labels(found, None).values())
        return {episode.meta.family for episode in found}

    first = families("first", families=3)
    assert first < families("more", families=5, perturbations=["visual"])
    assert not first & families("other", families=5, seed=1)


def changed(owner, method, change):
    original = getattr(owner, method)
    setattr(owner, method, lambda *arguments, **options: change(original(*arguments, **options)))


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("act", {"action": np.zeros((4, 2))}, r"action has shape \(4, 2\)"),
        ("act", {"action": np.array([np.nan, 0])}, "not finite"),
        ("act", {"features": {"hidden": np.zeros((4, 8))}}, r"hidden has shape \(4, 8\)"),
        ("act", {"features": {"action": np.zeros(2)}}, "column action of its own"),
        ("reset", {"instruction": "Go home."}, "language perturbation turned"),
        ("reset", {"images": {"top": np.zeros((3, 64, 64), np.float32)}}, "Give uint8"),
        ("outcome", {"columns": {"stage": np.zeros(13)}}, "each of the episode's 12"),
        ("outcome", {"label": Label(False, onset_frame=12)}, "onset"),
        ("outcome", {"label": Label(False, mode="=1+1")}, "letter or a digit"),
    ],
)
@pytest.mark.wrong_shapes
def test_a_mistake_is_named_and_nothing_is_written(example, tmp_path, method, changes, message):
    policy, environment = example
    changed(policy if method == "act" else environment, method, lambda result: replace(result, **changes))
    with pytest.raises(UserError, match=message):
        contrast_sets(tmp_path / "out", policy, environment, families=1)
    assert not any(tmp_path.iterdir())


def test_another_rate_an_unknown_camera_and_an_endless_episode_are_refused(example, tmp_path, monkeypatch):
    policy, environment = example
    with pytest.raises(UserError, match=r"no camera 'wrist'\. It has: top"):
        contrast_sets(tmp_path, policy, environment, cameras=["wrist"])
    monkeypatch.setattr(recording, "_MAX_FRAMES", 5)
    with pytest.raises(UserError, match="past 5 frames"):
        contrast_sets(tmp_path, policy, environment)
    policy.fps = 30
    with pytest.raises(UserError, match="same fps"):
        contrast_sets(tmp_path, policy, environment)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("nowhere", "fdjax sim policy --out nowhere"),
        ("reach.py", "FILE.py:NAME"),
        ("absent.py:Homing", "no file absent.py"),
        ("absent:Homing", "Cannot import absent"),
        ("reach.py:Absent", "no class or function Absent"),
        ("reach.py:Reach", "lacks act"),
        ("csv.py:Homing", "Rename csv.py"),
    ],
)
def test_a_wrong_name_gets_its_fix(folder, capsys, policy, message):
    (folder / "csv.py").write_text(EXAMPLE, encoding="utf-8")
    assert main(["sim", "contrast", "--policy", policy, "--out", "sets"]) == 2
    assert message in capsys.readouterr().err
