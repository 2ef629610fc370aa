"""What a control loop hands over, checked and copied: cameras and policies reuse their buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..bundle.manifest import CameraSpec
from ..score.robot import RobotSpec, other_units, plain_names, short_name
from ..verdict import Fault

if TYPE_CHECKING:
    from jaxtyping import Float

_SETTLING_SECONDS = 0.5
_IDLE_TRAVEL = 0.5


def read_frames(frames: Mapping[str, Any], spec: CameraSpec | None) -> list[np.ndarray]:
    """One per camera, not yet copied: an RGB image, or the trunk's features in the model's shape."""
    if not isinstance(frames, Mapping):
        raise Fault("missing camera", "the frames have no names. Give a mapping, such as {'wrist': image}.")
    if spec is None:
        return []
    named = {short_name(str(name)): frame for name, frame in frames.items() if frame is not None}
    for camera in spec.cameras:
        if short_name(camera) not in named:
            raise Fault(
                "missing camera",
                f"no frame is called {camera!r}; there are: {', '.join(named) or 'none'}. Connect that "
                "camera, under its name in training.",
            )
    return [_frame(named[short_name(camera)], camera, spec) for camera in spec.cameras]


def read_features(given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Float[np.ndarray, "_feature"]]:
    """Copied. The probe itself judges the values."""
    vectors = {}
    for name in names:
        if given.get(name) is None:
            raise Fault(
                "features", f"there is no {name!r}. Run the policy first, and give it with the frames."
            )
        try:
            vectors[name] = np.array(as_array(given[name]), np.float32).ravel()
        except (TypeError, ValueError):
            raise Fault("features", f"{name!r} is not a vector of numbers. Give the recorder's.") from None
    return vectors


def read_joints(values: Any, names: Sequence[str], count: int, what: str) -> Float[np.ndarray, "count"]:
    """From numbers in training's order, or from a mapping by name, which may hold other things too."""
    if not count:  # A probe alone reads no joints.
        return np.zeros(0, np.float32)
    if isinstance(values, Mapping):
        given = dict(zip(plain_names(map(str, values)), values.values(), strict=True))
        if not names:
            raise Fault("joints", f"training had no names for the {what}. Give it as {count} numbers.")
        if missing := [name for name in plain_names(names) if name not in given]:
            raise Fault(
                "joints",
                f"the {what} has no {missing[0]!r}: it has {', '.join(given)}, and training had "
                f"{', '.join(plain_names(names))}. Give every joint, or use this robot's own bundle.",
            )
        values = [given[name] for name in plain_names(names)]
    try:
        numbers = np.array(as_array(values), np.float32).ravel()
    except (TypeError, ValueError):
        raise Fault("joints", f"the {what} is not a list of numbers. Give one for each joint.") from None
    if len(numbers) != count:
        raise Fault(
            "joints", f"the {what} has {len(numbers)} numbers, not {count}. Use this robot's own bundle."
        )
    if not np.isfinite(numbers).all():
        raise Fault("not finite", f"the {what} is {numbers.tolist()}. Check where it comes from.")
    return numbers


class Units:
    """The check that a dataset gets, on the largest values of an episode so far."""

    def __init__(self, spec: CameraSpec) -> None:
        self._spec = spec
        self._states = np.zeros(len(spec.robot.state_size))
        self._actions = np.zeros(len(spec.robot.action_size))
        self._ticks = 0

    def check(
        self, state: Float[np.ndarray, "joint"], commands: Float[np.ndarray, "substep action"] | None
    ) -> None:
        self._ticks += 1
        self._states = np.maximum(self._states, np.abs(state))
        if commands is not None:
            self._actions = np.maximum(self._actions, np.abs(commands).max(axis=0))
        # One pose may lie near zero in any unit, so small values count from the first score on.
        self.judge(small_too=self._ticks > self._spec.architecture.lead)

    def judge(self, small_too: bool) -> None:
        """Small values are a fault only if the demonstrations did not start as small."""
        robot, start = self._spec.robot, np.array(self._spec.start_size)
        absolute, sizes = robot.absolute, np.array(robot.action_size)
        for what, seen, usual, early in (
            ("state", self._states, np.array(robot.state_size), start),
            ("action", self._actions[absolute], sizes[absolute], robot.origins(start[None])[0, absolute]),
            ("action", self._actions[~absolute], sizes[~absolute], None),
        ):
            ratio = other_units(seen, usual, positions=small_too and early is not None)
            if ratio is not None and ratio < 1 and early is not None:
                ratio = ratio if other_units(seen, early, positions=True) is not None else None
            if ratio is not None:
                raise Fault(
                    "units",
                    f"the {what} is {ratio:.3g} times as large as in training (up to {seen.max():.4g}, "
                    f"against {usual.max():.4g}). Convert it, for instance between degrees and radians.",
                )


class Stillness:
    """A pause is only one if the arm rests. Otherwise commands are passing the monitor by."""

    def __init__(self, robot: RobotSpec) -> None:
        self._limit = _IDLE_TRAVEL * np.array(robot.state_scale)
        self._rest: Float[np.ndarray, "joint"] | None = None

    def check(self, state: Float[np.ndarray, "joint"], idle: float) -> None:
        if idle < _SETTLING_SECONDS:
            self._rest = None
        elif self._rest is None:
            self._rest = state
        elif (np.abs(state - self._rest) > self._limit).any():
            raise Fault(
                "no commands",
                f"the arm moves, but no command has come for {idle:.1f} s. Call act() with every command, "
                "and end() before moving the arm by other means.",
            )


def _frame(value: Any, camera: str, spec: CameraSpec) -> np.ndarray:
    trunk, shape = spec.architecture.trunk, spec.architecture.features
    try:
        frame = as_array(value)
    except (TypeError, ValueError):
        frame = np.array(None)
    if trunk and frame.dtype == np.uint8 and frame.ndim == 3 and frame.shape[2] == 3 and frame.size:
        return frame
    if frame.dtype.kind == "f" and frame.shape[-1:] == shape[-1:] and frame.size == math.prod(shape):
        return frame.reshape(shape).astype(np.float32, copy=False)
    image = "RGB as uint8 of shape (height, width, 3), or " if trunk else ""
    raise Fault(
        "bad frame",
        f"{camera!r} is {frame.dtype} of shape {frame.shape}. Give {image}float features of shape {shape}.",
    )


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple):
        return np.array([as_array(item) for item in value])
    return np.asarray(value)
