"""A member is a causal detector that can stand beside the world model: a probe, or a progress estimator.

It is written in NumPy, so that offline scoring and the robot run the same code.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..errors import UserError
from .scales import Scale

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Ticks(NamedTuple):
    """The next ticks of an episode: all of them offline, and one at a time on the robot."""

    latents: tuple[Float[np.ndarray, "tick rows columns channel"], ...]
    """One array per camera; none without a world model."""
    states: Float[np.ndarray, "tick joint"]
    features: Mapping[str, Float[np.ndarray, "tick _feature"]]


class MemberScores(NamedTuple):
    values: Float[np.ndarray, "tick"]
    """Not yet scaled. The higher, the more like a failure."""
    progress: Float[np.ndarray, "tick"] | None = None
    done: Bool[np.ndarray, "tick"] | None = None


Watch = Callable[[Ticks], MemberScores]
"""Follows one episode from its first tick, alike however the ticks are split. Broken input is a `Fault`."""


class Member(Protocol):
    explanation: str
    """Of an alarm that it raises."""

    def watch(self, task: str) -> Watch:
        """For one episode."""


@dataclass(frozen=True)
class Card:
    """All of a member that is not a tensor."""

    kind: Literal["probe", "progress"]
    settings: dict[str, Any]
    """The member's own."""
    rate: float
    scale: Scale
    """Of its values on held-out successes."""
    seen: tuple[str, ...]
    """The fingerprints of the episodes that trained or scaled it, and the names of their families."""
    latents: str = ""
    """The digest of the encoder whose latents it reads, if any."""
    features: tuple[str, ...] = ()
    """The per-frame vectors that it reads."""


def member_path(folder: Path, name: str) -> Path:
    """In a run, or in a bundle."""
    return folder / "members" / f"{name}.safetensors"


def copy_members(files: Mapping[str, Path], folder: Path) -> None:
    for name, path in files.items():
        member_path(folder, name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, member_path(folder, name))


def member_bytes(card: Card, tensors: Mapping[str, np.ndarray]) -> bytes:
    return save(dict(tensors), {"card": json.dumps(asdict(card), sort_keys=True)})


def read_member(path: Path) -> tuple[Card, dict[str, np.ndarray]]:
    try:
        with safe_open(path, framework="numpy") as file:
            stored = json.loads(file.metadata()["card"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        tupled = {name: tuple(stored[name]) for name in ("seen", "features")}
        return Card(**stored | tupled | {"scale": Scale(*stored["scale"])}), tensors
    except (OSError, SafetensorError, KeyError, TypeError, ValueError):
        raise UserError(f"{path} is missing or damaged. Restore it from a good copy.") from None
