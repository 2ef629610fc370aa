"""Coarser copies of the arm's CAD meshes, made in memory: a software renderer pays for each triangle."""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

_STL_HEADER_BYTES = 84
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def coarse_mesh(stl: Path, cell: float) -> tuple[Float[np.ndarray, "vertex 3"], Int[np.ndarray, "face 3"]]:
    """Merge the vertices within each cube of side `cell`, and drop the triangles that collapse."""
    corners = (
        np.fromfile(stl, _STL_TRIANGLE, offset=_STL_HEADER_BYTES)["corners"].reshape(-1, 3).astype(float)
    )
    cells = ((corners - corners.min(axis=0)) / cell).astype(np.int64)
    _, merged = np.unique(np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1), return_inverse=True)
    vertices = (
        np.stack([np.bincount(merged, axis) for axis in corners.T], axis=1) / np.bincount(merged)[:, None]
    )
    faces = merged.reshape(-1, 3)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    lowest_first = (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3
    return vertices, np.unique(np.take_along_axis(faces, lowest_first, axis=1), axis=0)
