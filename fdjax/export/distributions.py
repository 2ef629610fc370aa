"""The two folders of a bundle that pip installs: the runtime, and the LeRobot plugin."""

import json
import shutil
from importlib import metadata
from pathlib import Path

import fdjax.runtime
from fdjax.errors import UserError
from fdjax.export import wheel_backend
from fdjax.storage.bucket import local_output

# Lower bounds only, so that pip keeps what a LeRobot environment has.
_REQUIREMENTS = ["numpy>=1.26", "safetensors>=0.4.3", "torch>=2.5"]

_PROJECT = """\
[build-system]
requires = []
build-backend = "wheel_backend"
backend-path = ["."]

[project]
name = "{name}"
version = "{version}"
description = "{description}"
license = "Apache-2.0"
requires-python = ">=3.11"
dependencies = {dependencies}
scripts = {{{scripts}}}
"""

_PLUGIN = '''\
"""LeRobot imports this package by its name, which registers the guarded robot and strategy."""

from fdjax_runtime.rollout.follower import GuardedFollower, GuardedFollowerConfig
from fdjax_runtime.rollout.strategy import GuardedStrategy, GuardedStrategyConfig

__all__ = ["GuardedFollower", "GuardedFollowerConfig", "GuardedStrategy", "GuardedStrategyConfig"]
'''


def export_runtime(out: str | Path) -> Path:
    """Gives the folder for pip."""
    folder = local_output(out).resolve()
    if folder.is_file() or any(folder.glob("*")):
        raise UserError(f"{out} is not empty. Give --out a new folder.")
    _write_runtime(folder, metadata.version("fdjax"))
    return folder


def _write_runtime(folder: Path, version: str) -> None:
    source = Path(fdjax.runtime.__file__).parent
    modules = {path.relative_to(source): path.read_bytes() for path in wheel_backend.sources(source)}
    _write(
        folder,
        "fdjax-runtime",
        modules,
        version=version,
        description="The live monitor of an fdjax bundle",
        dependencies=json.dumps(_REQUIREMENTS),
        scripts='fdjax-robot = "fdjax_runtime.command:main"',
    )


def write_distributions(bundle: Path, version: str) -> None:
    _write_runtime(bundle / "runtime", version)
    # It does not list the runtime: pip would look for that name on an index, where it is not ours.
    _write(
        bundle / "plugin",
        "lerobot_robot_fdjax",
        {Path("__init__.py"): _PLUGIN.encode()},
        version=version,
        description="A rollout strategy and an SO follower for LeRobot that an fdjax bundle guards",
        dependencies="[]",
        scripts="",
    )


def _write(folder: Path, name: str, modules: dict[Path, bytes], **fields: str) -> None:
    for module, content in modules.items():
        path = folder / name.replace("-", "_") / module
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (folder / "pyproject.toml").write_text(_PROJECT.format(name=name, **fields), encoding="utf-8")
    shutil.copyfile(wheel_backend.__file__, folder / "wheel_backend.py")
