"""A bundle on disk, checked against its digests."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from ..errors import UserError
from ..plugins import Plugins, check_allowed
from ..score.channels.choice import channel_classes
from ..score.channels.novelty import MemoryBank
from ..score.channels.state import memory_bank
from ..score.ensemble import Ensemble
from ..score.members import member_path
from ..score.readout import REVISION, Readout
from ..score.trajectory import Trajectory
from ..score.windows import Window, cut_at, with_latents
from .manifest import FORMAT, KIND, CameraSpec, Manifest, is_intact

MANIFEST = "manifest.json"
POSE_MODEL = "pose_model"
RECORDS = "robot"
"""The folder of all that is written on the robot. The export never changes it."""

_REPAIR = "Copy the bundle again, or export it again."


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    records: Path
    plugins: Plugins = ()

    @classmethod
    def open(cls, folder: str | Path, records: str | Path | None = None, plugins: Plugins = ()) -> Bundle:
        root = Path(folder).expanduser().absolute()
        stored = read_manifest(root)
        if not is_intact(stored):
            raise UserError(f"{root / MANIFEST} was changed or damaged. {_REPAIR}")
        if stored["readout_revision"] != REVISION:
            raise UserError(
                f"{root} was made for another runtime than this. Install its own: pip install {root}/runtime"
            )
        for name, digest in stored["files"].items():
            if not (root / name).is_file() or sha256(root / name) != digest:
                raise UserError(f"{root / name} is missing or damaged. {_REPAIR}")
        return cls(root, Manifest.from_json(stored), records_folder(root, records), plugins)

    def has(self, part: str) -> bool:
        return f"{part}.safetensors" in self.manifest.files

    def tensors(self, part: str) -> dict[str, np.ndarray]:
        return load_file(self.folder / f"{part}.safetensors")

    @cached_property
    def ensemble(self) -> Ensemble:
        files = {name: member_path(self.folder, name) for name in self.manifest.members}
        return Ensemble(files, self.manifest.votes)

    @cached_property
    def camera_model(self) -> CameraSpec:
        """All that imports a name from the manifest starts here, where outside code is refused unasked."""
        spec = self.manifest.camera_model
        assert spec is not None
        check_allowed(spec.outside_names, self.plugins, self.folder)
        return spec

    @cached_property
    def readout(self) -> Readout:
        spec = self.camera_model
        return Readout.open(
            self.folder, channel_classes(spec.channels), spec.cameras, spec.robot, spec.scales, spec.rest
        )

    def last_window(self, trajectory: Trajectory) -> Window:
        spec = self.camera_model
        shape, rested = spec.architecture, trajectory.from_rest(spec.rest, spec.robot)
        start = np.array(len(rested.states) - 1 - shape.lead)
        cut = cut_at(rested, start, shape.history, shape.horizon, spec.robot, self.has(POSE_MODEL))
        return with_latents(cut, rested)

    @cached_property
    def memory(self) -> MemoryBank:
        return memory_bank(self.folder, self.manifest.cameras)


def read_manifest(folder: Path) -> dict[str, Any]:
    """Refuses what is no bundle, or one of another format."""
    path = folder / MANIFEST
    if not path.is_file():
        raise UserError(
            f"{folder} is not a bundle: it has no {MANIFEST}. Give the --out folder of `fdjax export`."
        )
    try:
        stored = json.loads(path.read_bytes())
    except ValueError:
        stored = None
    if not isinstance(stored, dict) or stored.get("kind") != KIND:
        raise UserError(f"{path} is damaged, or is not a bundle's. {_REPAIR}")
    if stored.get("format") not in range(1, FORMAT + 1):
        raise UserError(
            f"{folder} has bundle format {stored.get('format')}, but this runtime reads up to {FORMAT}. "
            f"Install its own: pip install {folder}/runtime"
        )
    return stored


def records_folder(bundle: Path, records: str | Path | None) -> Path:
    return (bundle / RECORDS if records is None else Path(records)).expanduser().absolute()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
