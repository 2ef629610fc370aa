"""Whether each camera shows what it showed in training. USB cameras swap after a reboot, names unchanged."""

from __future__ import annotations

import numpy as np

from ..bundle.folder import Bundle
from ..score.channels.novelty import view_distances
from ..score.trajectory import Trajectory
from ..verdict import Fault

CHECKED_TICKS = 2
"""An episode's first, before any score. Later, a strange view is for the score to judge."""

# Times the usual distance. New episodes start within 1.2 of it, and another camera beyond 1.6.
_FAR = 1.5
_CLEARLY_NEARER = 0.6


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
            "another, covered or turned: check its index and its picture. If both are right, turn "
            "check_views off.",
        )
