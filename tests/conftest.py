import os
import shutil
from pathlib import Path

import jax
import pytest
import toy
from hypothesis import settings

import fdjax

# On a busy machine, torch's threads spend their time waiting for each other. It reads this when imported.
os.environ["OMP_NUM_THREADS"] = "1"
jax.config.update("jax_platforms", os.environ.get("FDJAX_TEST_PLATFORM", "cpu"))
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setenv("FDJAX_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FDJAX_TEST_DATA"):
        pytest.skip("FDJAX_TEST_DATA does not name the folder of public datasets")
    return Path(os.environ["FDJAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a detector that trains in seconds."""
    return toy.tiny_settings(toy.write_trunk(tmp_path_factory.mktemp("trunk")))


@pytest.fixture(scope="session")
def demos(tmp_path_factory):
    return toy.write(tmp_path_factory.mktemp("data") / "demos", [toy.episode(seed) for seed in range(24)])


@pytest.fixture(scope="session")
def rollouts(tmp_path_factory):
    """Episodes 0:24 succeed. In 24:28 the camera is knocked aside from frame 20."""
    episodes = [toy.episode(100 + seed, knocked=20 if seed >= 24 else None) for seed in range(28)]
    return toy.write(tmp_path_factory.mktemp("data") / "rollouts", episodes)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, demos, tiny):
    """Shared, so not to be changed."""
    return fdjax.train(demos, tmp_path_factory.mktemp("runs") / "trained", overrides=tiny).folder


@pytest.fixture(scope="session")
def calibrated(tmp_path_factory, trained, rollouts):
    """Shared, so not to be changed."""
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("runs") / "calibrated")
    fdjax.calibrate(folder, rollouts, all_successful=True, episodes="0:19")
    return folder


@pytest.fixture
def run(tmp_path, trained):
    """A copy, for one test to change."""
    return shutil.copytree(trained, tmp_path / "run")
