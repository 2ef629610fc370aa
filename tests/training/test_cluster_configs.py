from pathlib import Path

import pytest
from jax.sharding import AbstractMesh

from fdjax.config.loading import load_settings
from fdjax.training.loop import check_batch


@pytest.mark.parametrize(("name", "devices"), [("one_gpu", 1), ("slurm", 64), ("tpu_vm", 8), ("tpu_vm", 64)])
def test_a_cluster_config_fits_its_devices(name, devices):
    settings = load_settings(Path(__file__).parents[2] / f"configs/clusters/{name}.yaml")
    assert settings.preset == "base"
    for section in ("vae_train", "train"):
        check_batch(getattr(settings, section), section, AbstractMesh((devices,), ("data",)))
