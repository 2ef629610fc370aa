"""Against transformers: on small random checkpoints, and on the real ones where they may be downloaded."""

import os

import jax
import numpy as np
import pytest

from fdjax.config.settings import TrunkSettings
from fdjax.encoders.choice import Dinov2Trunk, pretrained_trunk
from fdjax.errors import UserError
from fdjax.runtime.score.images import IMAGENET_MEAN, IMAGENET_STD

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def relative_error(source, size, blocks, final_norm=False):
    images = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    config, weights = pretrained_trunk(
        TrunkSettings(weights=str(source), image_size=size, blocks=blocks, final_norm=final_norm)
    )
    ours = jax.jit(Dinov2Trunk.features)(Dinov2Trunk(config, weights, np.float32), images)
    pixels = torch.tensor((images / 255 - IMAGENET_MEAN) / IMAGENET_STD, dtype=torch.float32).permute(
        0, 3, 1, 2
    )
    with torch.no_grad():
        model = transformers.AutoModel.from_pretrained(source)
        hidden = model(pixels, output_hidden_states=True).hidden_states
        hidden = list(map(model.layernorm, hidden)) if final_norm else hidden
    theirs = torch.cat([hidden[block][:, 1 + config["registers"] :] for block in blocks], dim=-1).numpy()
    return np.linalg.norm(np.reshape(ours, theirs.shape) - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("family", ["Dinov2", "Dinov2WithRegisters"])
def test_a_random_checkpoint_matches_at_smaller_equal_and_larger_sizes(tmp_path, family):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=3, image_size=70, patch_size=14
    )
    model = getattr(transformers, f"{family}Model")(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    assert max(relative_error(tmp_path, size, (1, 2), size > 50) for size in (42, 70, 98)) < 1e-5


@pytest.mark.skipif(
    not os.environ.get("FDJAX_TEST_HUB"), reason="FDJAX_TEST_HUB=1 allows 900 MB of downloads"
)
@pytest.mark.parametrize(
    ("name", "size"),
    [("small", 112), ("with-registers-small", 224), ("base", 154), ("with-registers-base", 224)],
)
def test_the_pretrained_weights_match(name, size):
    assert relative_error(f"facebook/dinov2-{name}", size, (3, 6, 9, 12), "registers" in name) < 1e-4


def test_a_wrong_source_is_explained(tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        pretrained_trunk(TrunkSettings(weights=str(tmp_path / "absent")))
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(UserError, match="is not DINOv2"):
        pretrained_trunk(TrunkSettings(weights=str(tmp_path)))
