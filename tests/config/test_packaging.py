import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("fdjax/**/*.py")}
    assert found <= set(listed)
