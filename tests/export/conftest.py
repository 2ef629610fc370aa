import shutil

import pytest
import torch

import fdjax


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a busy machine, torch's threads spend their time waiting for each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def exported(tmp_path_factory, calibrated):
    """Shared, so not to be changed."""
    return fdjax.export_bundle(calibrated, tmp_path_factory.mktemp("bundles") / "bundle").folder


@pytest.fixture
def bundle(tmp_path, exported):
    """A copy, for one test to change."""
    return shutil.copytree(exported, tmp_path / "bundle")
