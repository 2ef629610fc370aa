import pytest

from fdjax.config.loading import load_settings
from fdjax.config.yaml_files import read_yaml
from fdjax.errors import UserError


def test_the_paper_preset_is_the_published_recipe():
    paper = load_settings("paper")
    assert (paper.model.layout, paper.model.width, paper.model.depth, paper.model.mlp) == (
        "paper",
        504,
        10,
        2048,
    )
    assert (paper.train.learning_rate, paper.train.batch, paper.vae_train.batch) == (1e-4, 8, 32)
    assert (paper.score.solver, paper.score.steps, paper.score.readout) == ("kutta38", 1, "published")
    assert not (paper.vae.smooth or paper.augment.retimed_share)


def test_overrides_beat_the_file_which_beats_its_preset(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text(
        "\ufeffpreset: base\r\ntrain:\r\n  learning_rate: 1e-4\r\n  steps: 7\r\nmodel:\r\n", newline=""
    )
    settings = load_settings(path, {"train.steps": "9", "data.cameras": "wrist, top"})
    assert (settings.trunk.image_size, settings.train.learning_rate, settings.train.steps) == (224, 1e-4, 9)
    assert settings.data.cameras == ("wrist", "top")


def test_values_mean_what_they_look_like(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text(
        "seed: 010\ntrain: {steps: 2e4}\nvae_train: {steps: 1_500}\nvae: {smooth: No}\n"
        "data: {cameras: [0, wrist], action_column: [action.arm, action.gripper]}"
    )
    settings = load_settings(path, defaults={"seed": 3, "model.depth": 5})
    assert (settings.seed, settings.train.steps, settings.vae_train.steps) == (10, 20_000, 1500)
    assert (settings.vae.smooth, settings.model.depth, settings.data.cameras) == (False, 5, ("0", "wrist"))
    assert settings.data.action_column == "action.arm,action.gripper"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(word, True) for word in ("yes", "on", "True")],
        *[(word, False) for word in ("no", "Off", "false")],
        *[(text, text) for text in ("y", "n", "10:40", "2024-01-05", "0x10")],
    ],
)
def test_switches_are_words_and_times_and_dates_are_text(tmp_path, text, value):
    (tmp_path / "file.yaml").write_text(f"key: {text}")
    assert read_yaml(tmp_path / "file.yaml") == {"key": value}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stesp: 3}", "Did you mean train.steps"),
        ("train: {steps: -3}", "train.steps is -3"),
        ("train: {steps: yes}", "not a switch"),
        ("train: {steps: 1}\ntrain: {batch: 2}", "train is set twice"),
        ("model: {width: 50, heads: 4}", "multiple of heads"),
        ("trunk: {kind: siglip}", "choose dinov2, or give your own"),
        ("train: {learning-rate: 1}\ntrain.learning_rate: 2", "train.learning_rate is set twice"),
        ("train:\n  steps:100", "space after the colon"),
        ("train:\n\tsteps: 1", "spaces, not tabs"),
        ("train: {steps: 1:30}", "train.steps is '1:30'"),
        ("a: &a [*a]", "more than 100,000 values"),
        ("- steps", "settings by name"),
        ("train: {steps: 1", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_settings(tmp_path / "bad.yaml")
