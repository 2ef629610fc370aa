import shutil

import hidden
import pytest

import fdjax


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Every third episode fails."""
    return hidden.write(
        tmp_path_factory.mktemp("data") / "labelled", range(36), [i % 3 == 0 for i in range(36)]
    )


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    """Episodes 0:34 succeed, and 34:40 fail."""
    return hidden.write(
        tmp_path_factory.mktemp("data") / "trials", range(100, 140), [i >= 34 for i in range(40)]
    )


@pytest.fixture(scope="session")
def mlp(tmp_path_factory, labelled):
    """Shared, so not to be changed."""
    folder = tmp_path_factory.mktemp("runs") / "mlp"
    return fdjax.train(labelled, folder, overrides=hidden.QUICK | {"detector": "mlp"}).folder


@pytest.fixture
def probe(tmp_path, mlp):
    """A copy, for one test to change."""
    return shutil.copytree(mlp, tmp_path / "probe")
