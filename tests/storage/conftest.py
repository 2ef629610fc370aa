import pytest
import stand_ins

from fdjax.storage.cache_folder import cache_bucket


@pytest.fixture(autouse=True)
def root(monkeypatch, tmp_path):
    """An empty cache, which is also the default one."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FDJAX_CACHE", str(tmp_path / "home" / "fdjax"))
    return tmp_path / "home" / "fdjax"


@pytest.fixture
def bucket(monkeypatch):
    with stand_ins.bucket(monkeypatch) as service:
        yield service


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with stand_ins.hub(monkeypatch, tmp_path / "huggingface") as service:
        yield service


@pytest.fixture
def another_machine(monkeypatch, tmp_path):
    """Call it with a name to go on with that machine's disk."""

    def move(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        if not cache_bucket():
            monkeypatch.setenv("FDJAX_CACHE", str(tmp_path / name / "fdjax"))

    return move
