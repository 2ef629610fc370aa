import pytest

from fdjax.config.loading import load_settings
from fdjax.errors import UserError


def test_the_paper_preset_is_the_published_recipe():
    paper = load_settings("paper")
    assert (paper.model.layout, paper.model.width, paper.model.depth, paper.model.mlp) == (
        "published",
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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stesp: 3}", "Did you mean train.steps"),
        ("train: {steps: -3}", "train.steps is -3"),
        ("train: {steps: yes}", "not a switch"),
        ("train: {steps: 1}\ntrain: {batch: 2}", "train is set twice"),
        ("model: {width: 50, heads: 4}", "multiple of heads"),
        ("trunk: {image_size: 100}", "multiple of 14"),
        ("- steps", "settings by name"),
        ("train: {steps: 1", "not valid YAML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_settings(tmp_path / "bad.yaml")
