"""manifest.json: all of a bundle that is not a tensor."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ..errors import UserError
from ..score.conformal import Threshold
from ..score.ensemble import UNSCALED, WORLD_MODEL
from ..score.readout import Scales
from ..score.robot import RobotSpec
from ..score.scales import Scale

KIND = "fdjax bundle"
FORMAT = 2


@dataclass(frozen=True)
class Trunk:
    image_size: int
    heads: int
    epsilon: float
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """What the tensors' shapes do not tell, and what says which tensors there must be."""

    trunk: Trunk | None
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

    @property
    def lead(self) -> int:
        """The ticks of an episode that pass before its first score."""
        return self.history - 1 + self.horizon


NO_WORLD_MODEL = Architecture(None, (0, 0, 0), 0, False, "", 1, 0, 0, 0, 0, 0, False, False, "", 0, "")


@dataclass(frozen=True)
class Calibration:
    alpha: float
    band: bool
    per_task: bool
    episodes: int
    thresholds: dict[str, Threshold]
    """By task; unless `per_task`, the only one is under the empty name."""

    def threshold(self, task: str) -> Threshold:
        if self.per_task and task not in self.thresholds:
            raise UserError(
                f"The thresholds are per task, and there is none for {task!r}. Give task= one of: "
                f"{', '.join(map(repr, self.thresholds))}."
            )
        return self.thresholds[task if self.per_task else ""]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Calibration:
        thresholds = {task: Threshold(**_tupled(item)) for task, item in stored["thresholds"].items()}
        return cls(stored["alpha"], stored["band"], stored["per_task"], stored["episodes"], thresholds)


@dataclass(frozen=True)
class Manifest:
    version: str
    """Of the fdjax that wrote it."""
    detector: str
    """A digest of all that a score depends on. Logs and thresholds made on the robot belong to it."""
    readout_revision: int
    cameras: tuple[str, ...]
    """None for a probe alone, which has no world model and no joints either."""
    rate: float
    substeps: int
    body: RobotSpec
    start_size: tuple[float, ...]
    """Each joint's usual magnitude early in a demonstration."""
    view_distances: tuple[float, ...]
    """For each camera, how near to the training views nine in ten held-out ones lie."""
    architecture: Architecture
    scales: Scales
    calibration: Calibration | None
    files: dict[str, str]
    """The SHA-256 of every other file."""
    members: tuple[str, ...] = ()
    votes: dict[str, Scale] = field(default_factory=lambda: {WORLD_MODEL: UNSCALED})
    """The scale of each that joins the score."""

    def to_json(self) -> str:
        return sealed({"kind": KIND, "format": FORMAT} | asdict(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Manifest:
        shape, calibration = _tupled(stored["architecture"]), stored["calibration"]
        shape["trunk"] = shape["trunk"] and Trunk(**shape["trunk"])
        values = {name: _tupled(stored[name]) for name in cls.__dataclass_fields__ if name in stored}
        if "votes" in values:
            values["votes"] = {name: Scale(*scale) for name, scale in values["votes"].items()}
        values["body"], values["scales"] = RobotSpec(**values["body"]), Scales(**values["scales"])
        values["architecture"] = Architecture(**shape)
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
