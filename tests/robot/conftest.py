import shutil

import pytest

import fdjax


@pytest.fixture(scope="session")
def exported(tmp_path_factory, calibrated):
    """Shared, so not to be changed."""
    return fdjax.export_bundle(calibrated, tmp_path_factory.mktemp("bundles") / "bundle").folder


@pytest.fixture
def bundle(tmp_path, exported):
    """A copy, for one test to change."""
    return shutil.copytree(exported, tmp_path / "bundle")
