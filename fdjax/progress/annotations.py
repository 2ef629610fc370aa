"""The stages that a dataset has already: a simulator's columns, or subtask annotations."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Shaped

from fdjax.data.episodes import Episode
from fdjax.errors import EpisodeError, UserError
from fdjax.progress.alignment import Staged

_LANGUAGE = "language_persistent"
_PER_FRAME = ("subtask_index", "subtask", "stage")
_SARM_PREFIXES = ("sparse_", "", "dense_")


def has_columns(episode: Episode) -> bool:
    return {"stage", "distance"} <= episode.dataset.info.features.keys()


def from_columns(episode: Episode, success: bool) -> Staged:
    if not has_columns(episode):
        raise UserError(f"{episode.dataset} lacks the columns stage and distance. Choose another --source.")
    try:
        distances = np.array(_values(episode, "distance"), float)
    except (TypeError, ValueError):
        distances = np.array(np.nan)
    if distances.ndim != 1 or not np.isfinite(distances).all():
        raise EpisodeError("its distance is not a finite number in every row")
    stages = [str(stage) for stage in _values(episode, "stage")]
    return Staged(episode.meta.index, episode.meta.task, success, stages, distances)


def subtasks(episode: Episode) -> Shaped[np.ndarray, "frame"] | None:
    """Each frame's, as text, in any of the ways that LeRobot has stored them. None if it has none."""
    features, fields = episode.dataset.info.features, episode.meta.fields
    if _LANGUAGE in features:
        rows = episode.column(_LANGUAGE)[0].as_py() or []
        if found := [row for row in rows if row["style"] == "subtask"]:
            times = np.array(_values(episode, "timestamp"))
            return _active([row["content"] for row in found], [row["timestamp"] for row in found], times)
    for name in _PER_FRAME:
        if name in features:
            return np.array([str(value) for value in _values(episode, name)])
    for prefix in _SARM_PREFIXES:
        names, starts = fields.get(f"{prefix}subtask_names"), fields.get(f"{prefix}subtask_start_frames")
        if isinstance(names, list) and isinstance(starts, list) and 0 < len(names) == len(starts):
            return _active(names, starts, np.arange(episode.meta.length))
    return None


def _active(
    names: Sequence[str], starts: Sequence[float], times: Float[np.ndarray, "frame"]
) -> Shaped[np.ndarray, "frame"]:
    """A subtask lasts until the next starts. The first also covers any frames before it."""
    order = np.argsort(starts, kind="stable")
    places = np.searchsorted(np.array(starts)[order], times, side="right") - 1
    return np.array([str(name).strip() for name in names])[order][places.clip(0)]


def _values(episode: Episode, name: str) -> list[object]:
    """A column of shape [1] is stored as scalars or as lists."""
    column = episode.column(name).combine_chunks()
    values = column.flatten() if pa.types.is_nested(column.type) else column
    if values.null_count or len(values) != len(column):
        raise EpisodeError(f"its {name} does not have one value in every row")
    return values.to_pylist()
