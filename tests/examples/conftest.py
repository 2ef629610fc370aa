import sys

import pytest
from outside import EXAMPLES


@pytest.fixture(autouse=True)
def not_yet_imported(monkeypatch):
    """Each test must make the examples importable by itself, as a new process would."""
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != str(EXAMPLES)])
    for path in EXAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)
