"""The build backend of a bundle's two distributions, which carry a copy of this file.

setuptools would have to be downloaded, on a robot that may have no network, and leaves files in the bundle.
"""

import base64
import hashlib
import shutil
import tomllib
import zipfile
from pathlib import Path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Runs in the distribution's folder, as PEP 517 says."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    package = project["name"].replace("-", "_")
    stem = f"{package}-{project['version']}"
    described = {
        "METADATA": [
            "Metadata-Version: 2.4",
            f"Name: {project['name']}",
            f"Version: {project['version']}",
            f"Summary: {project['description']}",
            f"License-Expression: {project['license']}",
            f"Requires-Python: {project['requires-python']}",
            *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
        ],
        "WHEEL": ["Wheel-Version: 1.0", "Generator: fdjax", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", *map(" = ".join, project["scripts"].items())],
    }
    files = {path.as_posix(): path.read_bytes() for path in sources(Path(package))}
    files |= {
        f"{stem}.dist-info/{name}": "\n".join([*lines, ""]).encode() for name, lines in described.items()
    }
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    wheel = f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(Path(wheel_directory) / wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    # Python wrote this on importing the backend.
    shutil.rmtree("__pycache__", ignore_errors=True)
    return wheel


def sources(package: Path) -> list[Path]:
    return sorted(path for path in package.rglob("*") if path.suffix in (".py", ".html", ".css", ".js"))


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
