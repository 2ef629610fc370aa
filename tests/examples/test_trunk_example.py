"""A trunk from outside, against transformers and through to the live monitor."""

import os

import numpy as np
import pytest
import torch
import toy
import transformers
from outside import BRIEF, EXAMPLES, live

import fdjax
from fdjax.runtime import Monitor

PLUGIN = EXAMPLES / "siglip_trunk.py"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.SiglipModel(
        transformers.SiglipConfig(text_config=tower, vision_config=tower | {"image_size": 48})
    )
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder := tmp_path_factory.mktemp("siglip"))
    return folder


def check(weights, size, blocks, tiny, folder):
    trunk = {"trunk.kind": "siglip_trunk:Siglip", "trunk.weights": str(weights), "trunk.image_size": size}
    demos = toy.in_memory(*(toy.episode(seed, 14) for seed in range(3)))
    run = fdjax.train(
        demos, folder / "run", overrides=tiny | BRIEF | trunk | {"trunk.blocks": blocks}, plugins=PLUGIN
    )

    images = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    pixels = torch.tensor(images / 127.5 - 1, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        hidden = transformers.SiglipVisionModel.from_pretrained(weights)(pixels, output_hidden_states=True)
    theirs = torch.cat([hidden.hidden_states[block] for block in blocks], dim=-1).numpy()
    ours = np.reshape(run.trunk.features(images), theirs.shape)
    assert np.linalg.norm(ours - theirs) < 1e-4 * np.linalg.norm(theirs)

    episode, bundle = toy.episode(50, 12), fdjax.export_bundle(run, folder / "bundle").folder
    monitor = Monitor.load(bundle, log_only=True, check_views=False, plugins="siglip_trunk_torch")
    (curve,) = run.curves(toy.in_memory(episode))
    np.testing.assert_allclose([verdict.score for verdict in live(monitor, episode)], curve.scores, atol=2e-2)


def test_a_random_checkpoint_matches_transformers_and_scores_live_as_offline(checkpoint, tiny, tmp_path):
    check(checkpoint, 48, [1, 2], tiny, tmp_path)
    with pytest.raises(fdjax.UserError, match="--plugin siglip_trunk"):
        fdjax.Run.open(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("FDJAX_TEST_HUB"), reason="FDJAX_TEST_HUB=1 allows a 1.5 GB download")
def test_so_does_the_pretrained_one(tiny, tmp_path):
    check("google/siglip2-base-patch16-224", 224, [2], tiny, tmp_path)


def test_a_size_that_its_patches_do_not_divide_is_refused(checkpoint, demos, tiny, tmp_path):
    trunk = {"trunk.kind": "siglip_trunk:Siglip", "trunk.weights": str(checkpoint)}
    with pytest.raises(fdjax.UserError, match="56, but must be a multiple of 16"):
        fdjax.train(demos, tmp_path / "run", overrides=tiny | trunk, plugins=PLUGIN)
