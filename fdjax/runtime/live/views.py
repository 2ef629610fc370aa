"""Whether each camera shows what it showed in training. USB cameras swap after a reboot, names unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..bundle.folder import Bundle
from ..score.channels.novelty import view_distances
from ..score.mismatch import UNDOINGS, Comparison, view_mismatch
from ..score.trajectory import Trajectory
from ..verdict import Fault

if TYPE_CHECKING:
    from jaxtyping import Float

CHECKED_TICKS = 2
"""An episode's first, before any score. Later, a strange view is for the score to judge."""

# Times the usual distance. New episodes start within 1.2 of it, and another camera beyond 1.6.
_FAR = 1.5
_CLEARLY_NEARER = 0.6
_POSED_EVERY, _MOST_POSED = 3, 200


def check_views(bundle: Bundle, trajectory: Trajectory) -> None:
    """A fault, if a camera is wrong at every tick of `trajectory`."""
    names, own = bundle.manifest.cameras, view_distances(bundle.memory, trajectory)
    for shift in range(1, len(names)):
        rotated = trajectory._replace(latents=trajectory.latents[shift:] + trajectory.latents[:shift])
        others = np.roll(view_distances(bundle.memory, rotated), shift, axis=1)
        for camera in np.flatnonzero((others < _CLEARLY_NEARER * own).all(axis=0)):
            raise Fault(
                "wrong view",
                f"camera {names[camera]!r} shows what {names[camera - shift]!r} showed in training. The "
                "cameras are swapped: exchange their indices.",
            )
    for camera in np.flatnonzero((own > _FAR * np.array(bundle.camera_model.view_distances)).all(axis=0)):
        raise Fault(
            "wrong view",
            f"camera {names[camera]!r} shows nothing like its view in training. It may be swapped with "
            "another, covered, turned or in BGR: check its index and its picture. If both are right, turn "
            "check_views off.",
        )


class Comparing:
    """One episode beside training. A tick tries one undoing of the first view, so that none takes long."""

    def __init__(self, bundle: Bundle, views: bool, joints: bool) -> None:
        """With `views`, a changed picture is a fault. The `joints` take many episodes to judge."""
        self._bundle, self._views, self._joints = bundle, views, joints
        self._first: Sequence[np.ndarray] = ()
        self._distances: list[Float[np.ndarray, "camera"]] = []
        self._poses: list[tuple[np.ndarray, np.ndarray]] = []
        self._ticks = 0

    def undone(self) -> list[np.ndarray]:
        """The frames to embed along with the next tick's."""
        undoings = list(UNDOINGS.values())[len(self._distances) - 1 :] if self._first else []
        return [np.ascontiguousarray(undoings[0](frame)) for frame in self._first] if undoings else []

    def add(
        self,
        frames: Sequence[np.ndarray],
        state: Float[np.ndarray, "joint"],
        latents: Float[np.ndarray, "frame rows columns channel"],
    ) -> None:
        """The `latents` of a tick's `frames`, and then of those `undone`."""
        own, undone, bank = latents[: len(frames), None], latents[len(frames) :, None], self._bundle.memory
        self._ticks += 1
        pictures = all(frame.dtype == np.uint8 for frame in frames)
        if self._ticks == CHECKED_TICKS and pictures and (self._views or self._joints):
            self._first, self._distances = frames, [bank.by_view(list(own))[0][0]]
        if self._joints and self._ticks % _POSED_EVERY == 0 and len(self._poses) < _MOST_POSED:
            self._poses.append((state, bank.by_view(list(own))[1][0]))
        if len(undone):
            self._distances.append(bank.by_view(list(undone))[0][0])
            whole = len(self._distances) > len(UNDOINGS)
            if (
                whole
                and self._views
                and (cause := view_mismatch(self.result.ratios, self._bundle.manifest.cameras))
            ):
                raise Fault("wrong view", cause)

    @property
    def result(self) -> Comparison:
        ratios = [(self._distances[0] / each).tolist() for each in self._distances[1:]]
        measured, shown = ([pair[side].tolist() for pair in self._poses] for side in (0, 1))
        return Comparison.from_json([ratios, measured, shown])
