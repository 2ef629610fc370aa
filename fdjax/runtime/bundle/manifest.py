"""manifest.json: all of a bundle that is not a tensor."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ..plugins import is_outside
from ..score.calibration import Calibration
from ..score.joint_map import JointMap
from ..score.robot import RobotSpec
from ..score.scales import Scale, Scales
from .migrations import from_format_2

KIND = "fdjax bundle"
FORMAT = 3
_NO_JOINTS = RobotSpec((), (), (), (), (), (), (), (), ())


@dataclass(frozen=True)
class TrunkSpec:
    torch_model: str
    """`dinov2`, or `package.module:Name`."""
    image_size: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    config: dict[str, Any]
    """The trunk's own."""


@dataclass(frozen=True)
class Architecture:
    """What the tensors' shapes do not tell, and what says which tensors there must be."""

    trunk: TrunkSpec | None
    """None where precomputed features take its place."""
    features: tuple[int, int, int]
    """Rows, columns and depth of one frame's."""
    vae_depth: int
    smooth: bool
    layout: str
    history: int
    horizon: int
    depth: int
    flow_depth: int
    action_depth: int
    heads: int
    cross_attention: bool
    modulation: bool
    solver: str
    steps: int
    readout: str
    cameras: int
    torch_model: str
    """The detector's: `world_model`, or `package.module:Name`."""
    options: dict[str, Any]
    """An outside detector's own settings."""

    @property
    def lead(self) -> int:
        """The ticks of a window before its target."""
        return self.history - 1 + self.horizon


@dataclass(frozen=True)
class CameraSpec:
    """All of the camera model that is not a tensor."""

    cameras: tuple[str, ...]
    substeps: int
    robot: RobotSpec
    start_size: tuple[float, ...]
    """Each joint's usual magnitude early in a demonstration."""
    view_distances: tuple[float, ...]
    """For each camera, how near to the training views nine in ten held-out ones lie."""
    architecture: Architecture
    channels: tuple[str, ...]
    """None where the score is the plain sum."""
    scales: Scales
    sample_levels: tuple[str, ...]
    """The names of the sample's `levels`."""
    rig: RobotSpec | None = None
    """The one that it guards, of a run's many. `robot` is then the typical one."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> CameraSpec:
        values, options = _tupled(stored), stored["architecture"]["options"]
        trunk = stored["architecture"]["trunk"]
        trunk = trunk and TrunkSpec(**_tupled(trunk) | {"config": trunk["config"]})
        scales = {name: Scale(*scale) for name, scale in values["scales"]["channels"].items()}
        values["architecture"] = Architecture(**values["architecture"] | {"trunk": trunk, "options": options})
        values["robot"], values["scales"] = (
            RobotSpec(**values["robot"]),
            Scales(values["scales"]["patches"], scales),
        )
        return cls(**values | {"rig": values.get("rig") and RobotSpec(**values["rig"])})

    @property
    def rest(self) -> int:
        """As in `Readout`."""
        return self.architecture.lead if self.channels and self.architecture.readout == "pooled" else 0

    @property
    def outside_names(self) -> list[str]:
        trunk = self.architecture.trunk
        names = (*self.channels, self.architecture.torch_model, trunk.torch_model if trunk else "")
        return list(filter(is_outside, names))


@dataclass(frozen=True)
class Manifest:
    version: str
    """Of the fdjax that wrote it."""
    detector: str
    """A digest of all that a score depends on. Logs and thresholds made on the robot belong to it."""
    readout_revision: int
    rate: float
    camera_model: CameraSpec | None
    """None for a probe alone, which reads no joints either."""
    members: tuple[str, ...]
    votes: dict[str, Scale]
    """The scale of each that joins the score."""
    calibration: Calibration | None
    files: dict[str, str]
    """The SHA-256 of every other file."""
    provisional: float | None = None
    """A threshold from the demonstrations, for a bundle without a calibration. It has no bound."""

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.camera_model.cameras if self.camera_model else ()

    @property
    def pooled(self) -> bool:
        return self.camera_model is not None and self.camera_model.rest > 0

    @property
    def robot(self) -> RobotSpec:
        return self.camera_model.robot if self.camera_model else _NO_JOINTS

    @cached_property
    def joints(self) -> JointMap:
        return JointMap(self.robot, self.camera_model.rig if self.camera_model else None)

    def to_json(self) -> str:
        return sealed({"kind": KIND, "format": FORMAT} | asdict(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        stored = stored if stored["format"] == FORMAT else from_format_2(stored)
        camera, calibration = stored["camera_model"], stored["calibration"]
        values = {name: _tupled(stored[name]) for name in cls.__dataclass_fields__ if name in stored}
        values["votes"] = {name: Scale(*scale) for name, scale in values["votes"].items()}
        values["camera_model"] = camera and CameraSpec.from_json(camera)
        values["calibration"] = calibration and Calibration.from_json(calibration)
        return cls(**values)


def sealed(content: dict[str, Any]) -> str:
    """As JSON that carries its own digest, since one changed digit of a threshold would go unseen."""
    return json.dumps(content | {"sha256": _digest(content)}, indent=1)


def is_intact(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.get("sha256") == _digest(
        {name: value for name, value in stored.items() if name != "sha256"}
    )


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _tupled(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tupled(item) for name, item in value.items()}
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
