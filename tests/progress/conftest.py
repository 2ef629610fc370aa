import picking
import pytest

from fdjax.bench.untrained import untrained_run
from fdjax.config.loading import load_settings


@pytest.fixture(scope="session")
def encoder_run(tmp_path_factory):
    """Random weights, which still tell the frames of `picking` apart. Shared, so not to be changed."""
    small = {"data.features": "view", "vae.channels": 4, "vae.width": 16, "vae.depth": 0, "vae.smooth": False}
    settings = load_settings(
        "small", small | {"model.width": 16, "model.depth": 1, "compute.precision": "float32"}
    )
    return untrained_run(tmp_path_factory.mktemp("runs") / "encoder", settings, None, picking.FEATURES).folder
