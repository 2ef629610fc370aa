"""A camera or a joint that is not as it was in training. A threshold would rise to absorb it, and go deaf."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import UserError
from .robot import RobotSpec

if TYPE_CHECKING:
    from jaxtyping import Float

UNDOINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "has red and blue swapped, as in OpenCV's BGR": lambda image: image[..., ::-1],
    "is mirrored": lambda image: image[:, ::-1],
    "is flipped from top to bottom": lambda image: image[::-1],
    "is upside down": lambda image: image[::-1, ::-1],
    "is turned a quarter to the right": np.rot90,
    "is turned a quarter to the left": lambda image: np.rot90(image, -1),
}
"""What may have befallen a camera's picture, and what would put it right."""

# How many times as near to the training views an undoing brings the first view: in one episode, and in most.
_IN_ONE, _IN_MOST = 1.25, 1.05
# In each joint's deviations. The more loosely the view tells a joint, the further it may be off.
_LEAST_SHIFT, _PER_SCATTER, _PER_DOUBT = 0.3, 0.75, 0.5
_TELLING, _EXACT = 0.5, 0.9
_OTHER_GAIN, _LEAST_OVERLAP = 1.4, 0.25
_NORMALISED_LIMIT = 100


class Comparison(NamedTuple):
    """Of one episode with training. Either part may be empty."""

    ratios: Float[np.ndarray, "_undoing _camera"]
    measured: Float[np.ndarray, "tick _joint"]
    shown: Float[np.ndarray, "tick _joint"]
    """The demonstrations' pose at the nearest view."""

    def to_json(self) -> list[Any]:
        return [part.round(4).tolist() for part in self]

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> Comparison:
        return cls(*(np.array(part, np.float64).reshape(len(part), -1 if part else 0) for part in stored))


def mismatch(episodes: Sequence[Comparison], cameras: Sequence[str], robot: RobotSpec) -> str:
    """A sentence or two on the likely cause; empty if there is none."""
    ratios = [each.ratios for each in episodes if len(each.ratios) == len(UNDOINGS)]
    if ratios and (cause := _of_views(np.median(ratios, axis=0), cameras, _IN_MOST)):
        return cause
    if causes := [cause for each in ratios if (cause := view_mismatch(each, cameras))]:
        return f"in {len(causes)} of them, {causes[0]}"
    posed = [each for each in episodes if len(each.measured)]
    if not posed:
        return ""
    _, measured, shown = zip(*posed, strict=True)
    return _of_joints(np.concatenate(measured), np.concatenate(shown), robot)


def refusal(cause: str) -> UserError:
    return UserError(
        f"These rollouts differ from training: {cause} A threshold from them would miss most failures, so "
        "none was stored. Mend it and record again, or train on this setup. --allow-mismatch calibrates all "
        "the same."
    )


def view_mismatch(ratios: Float[np.ndarray, "undoing camera"], cameras: Sequence[str]) -> str:
    """Of one episode."""
    return _of_views(ratios, cameras, _IN_ONE)


def _of_views(ratios: Float[np.ndarray, "undoing camera"], cameras: Sequence[str], limit: float) -> str:
    undoing, camera = divmod(int(ratios.argmax()), ratios.shape[1])
    if ratios.max() <= limit:
        return ""
    return f"the picture of {cameras[camera]!r} {list(UNDOINGS)[undoing]}. Set the camera up as in training."


def _of_joints(
    measured: Float[np.ndarray, "tick joint"], shown: Float[np.ndarray, "tick joint"], robot: RobotSpec
) -> str:
    scale = np.array(robot.state_scale)
    centred = [each - each.mean(axis=0) for each in (measured, shown)]
    spreads = [np.sqrt(np.square(each).mean(axis=0)) + 1e-6 * scale for each in centred]
    correlation = (centred[0] * centred[1]).mean(axis=0) / (spreads[0] * spreads[1])
    if np.abs(correlation).max() < _TELLING:
        return ""
    shift = np.median(measured - shown, axis=0)
    scatter = np.median(np.abs(measured - shown - shift), axis=0)
    limit = (_LEAST_SHIFT + _PER_DOUBT * (1 - np.abs(correlation))) * scale + _PER_SCATTER * scatter
    # Where a joint goes further than in any demonstration, the views cannot follow it.
    within = (shown.min(axis=0) <= measured) & (measured <= shown.max(axis=0))
    within |= within.mean(axis=0) < _LEAST_OVERLAP
    gains = np.divide(*(each.std(axis=0, where=within) + 1e-6 * scale for each in (measured, shown)))
    stretched = (correlation > _EXACT) & (np.abs(np.log(gains)) > np.log(_OTHER_GAIN))
    if correlation.min() < -_TELLING:
        name = robot.joint_name(int(correlation.argmin()))
        return f"joint {name} turns the other way than in training. Restore the arm's calibration of then."
    if not (off := (np.abs(shift) > limit) | stretched).any():
        return ""
    readings = ", ".join(
        f"{robot.joint_name(joint)} reads {np.median(measured[:, joint]):.3g} where it read "
        f"{np.median(shown[:, joint]):.3g}"
        for joint in np.flatnonzero(off).tolist()
    )
    causes = ["a joint was calibrated anew or has slipped", "the camera was moved"]
    if _NORMALISED_LIMIT / 8 < min(np.abs(measured).max(), np.abs(shown).max()) <= _NORMALISED_LIMIT:
        units = "one has degrees and the other -100..100 (see LeRobot's use_degrees)"
        causes.insert(0 if off.sum() > 1 or stretched.any() else 1, units)
    return f"at the same views as in training, {readings}. Most likely {', or '.join(causes)}."
