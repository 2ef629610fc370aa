"""One episode of a dataset of any format: its rows, its frames and what identifies them."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int, Shaped

from fdjax.data.formats.columns import as_table, finite_numbers, seconds
from fdjax.data.formats.frames import array_digest, decoded, frames_digest
from fdjax.data.formats.pairing import RowNumbers
from fdjax.data.formats.protocol import EpisodeMeta
from fdjax.data.formats.video import Image, VideoSpan
from fdjax.data.formats.video_index import Stretch
from fdjax.errors import EpisodeError
from fdjax.storage.files import check_downloaded, digest

if TYPE_CHECKING:
    from fdjax.data.dataset import Dataset


@dataclass(frozen=True)
class Rows:
    """An episode's table. `actions[k]` was sent after frame k and `states[k]` were observed."""

    frame_index: Int[np.ndarray, "row"]
    actions: Float[np.ndarray, "row action"]
    states: Float[np.ndarray, "row joint"]

    def at(self, rows: Sequence[int]) -> "Rows":
        return Rows(self.frame_index[rows], self.actions[rows], self.states[rows])


@dataclass(frozen=True, slots=True)
class Episode:
    """Holds no data: each method reads what it returns."""

    dataset: "Dataset"
    meta: EpisodeMeta

    def __str__(self) -> str:
        return f"episode {self.meta.index} of {self.dataset}"

    def __repr__(self) -> str:
        return f"<Episode {self.meta.index} of {self.dataset}: {self.meta.length} steps>"

    def check(self) -> None:
        """Raises the fault of an episode that its metadata rules out."""
        if self.meta.fault:
            raise EpisodeError(self.meta.fault)

    def rows(self) -> Rows:
        commands, joints = self.dataset.action_columns, self.dataset.state_columns
        table = self._table(*commands, *joints)
        return Rows(
            frame_index=table["frame_index"].to_numpy(),
            actions=np.hstack([self._numbers(table, column) for column in commands]),
            states=np.hstack([self._numbers(table, column) for column in joints]),
        )

    def column(self, name: str) -> pa.ChunkedArray:
        """As stored, in frame order."""
        return self._table(name)[name]

    def stamp(self, views: Sequence[str]) -> str:
        """Changes whenever the rows or these views may have, and opens no file."""
        dataset, meta = self.dataset, self.meta
        parts: list[object] = []
        for key in map(dataset.view_key, views):
            place, feature = meta.videos.get(key), dataset.info.features.get(key)
            file = place.file if place else None if feature else self._side_file(key)
            parts.append([key, place, feature and feature.shape, file and dataset.source.stamp(file)])
        columns = dataset.action_columns, dataset.state_columns
        shapes = [dataset.info.features[column].shape for group in columns for column in group]
        entry = meta.index, meta.length, meta.data_file, meta.fault
        return digest(
            dataset.location, entry, dataset.reader.stamp(meta), dataset.info.fps, columns, shapes, parts
        )

    def fingerprint(self, views: Sequence[str]) -> str:
        """Recognises the recording after it was renumbered, repacked or encoded again.

        The joints identify it. Where they never move they identify nothing, and the video joins in.
        """
        rows = self.rows()
        joints = np.hstack([rows.actions, rows.states])
        pictures = [] if np.ptp(joints, axis=0).any() else [self.content(view) for view in views]
        return digest(hashlib.sha256(joints.tobytes()).hexdigest(), pictures)

    def content(self, view: str) -> str:
        """A digest of everything that a view's frames are read from."""
        key = self.dataset.view_key(view)
        if video := self.video(key):
            return video.content()
        if key in self.dataset.cameras:
            rows = range(self.meta.length)
            frames = self.dataset.reader.frames(self.meta, key, rows)
            return frames_digest(frames, rows, f"{key} in {self.meta.place}")
        return array_digest(self._feature_maps(key))

    def video(self, camera: str) -> VideoSpan | None:
        """None for a view that is no video. A remote file is downloaded now."""
        self.check()
        if (place := self.meta.videos.get(self.dataset.view_key(camera))) is None:
            return None
        if place.fault:
            raise EpisodeError(place.fault)
        if place.twin is not None and not self._is_copy_of(self.dataset.episode(place.twin)):
            raise EpisodeError(
                f"meta/ starts both it and episode {place.twin} at {place.start:.3f} s of {place.file}, so "
                "its frames are unknown"
            )
        path = self.dataset.source.fetch(place.file)
        stretch = Stretch(
            path, place.start, place.stop, self.meta.length, self.dataset.info.fps, place.extent
        )
        return VideoSpan(stretch, _RowEvidence(self))

    def pieces(self, view: str, rows: Sequence[int], size: int) -> list[range]:
        """Places in `rows` that can be read apart, at little extra work."""
        video = self.video(view)
        return video.pieces(rows, size) if video else [range(len(rows))]

    def images(self, camera: str, rows: Sequence[int]) -> Iterator[Image]:
        if video := self.video(camera):
            return video.read(rows)
        key = self.dataset.view_key(camera)
        return decoded(self.dataset.reader.frames(self.meta, key, rows), rows, f"{key} in {self.meta.place}")

    def features(self, name: str, rows: Sequence[int]) -> Iterator[Float[np.ndarray, "rows columns feature"]]:
        maps = self._feature_maps(self.dataset.view_key(name))
        return (np.asarray(maps[row], np.float32) for row in rows)

    def vectors(self, name: str) -> Float[np.ndarray, "row feature"]:
        """A column or a side file, flattened within each row."""
        return np.asarray(self._stored_features(name), np.float32).reshape(self.meta.length, -1)

    def _is_copy_of(self, other: "Episode") -> bool:
        try:
            return bool(self.dataset.action_columns) and self.fingerprint([]) == other.fingerprint([])
        except EpisodeError:
            return False

    def _table(self, *columns: str) -> pa.Table:
        self.check()
        names = [name for name in dict.fromkeys(columns) if name != "frame_index"]
        return as_table(self.dataset.reader.table(self.meta, names), names, self.meta)

    def _numbers(self, table: pa.Table, column: str) -> Float[np.ndarray, "row value"]:
        width = self.dataset.info.features[column].width
        return finite_numbers(table[column], width, f"{column} in {self.meta.place}")

    def _side_file(self, key: str) -> str:
        return f"features/{key}/episode_{self.meta.index:06d}.npy"

    def _stored_features(self, key: str) -> Shaped[np.ndarray, "row *shape"]:
        self.check()
        if key in self.dataset.info.features:
            return self._numbers(self._table(key), key).reshape(-1, *self.dataset.info.features[key].shape)
        path = self.dataset.source.fetch(self._side_file(key))
        try:
            stored = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            check_downloaded(path)
            stored = None
        if not isinstance(stored, np.ndarray) or stored.dtype.kind not in "fiub":
            raise EpisodeError(f"{path} is missing or is not a NumPy array of numbers")
        if stored.shape[:1] != (self.meta.length,) or not stored.size:
            raise EpisodeError(
                f"{path} has shape {stored.shape}, but the episode has {self.meta.length} rows"
            )
        return stored

    def _feature_maps(self, key: str) -> Float[np.ndarray, "row rows columns feature"]:
        maps = self._stored_features(key)
        if maps.ndim not in (2, 3, 4):
            raise EpisodeError(
                f"{key} has shape {maps.shape}, not a vector, tokens or a map for each of its rows"
            )
        if maps.ndim == 4:
            return maps
        tokens = math.prod(maps.shape[1:-1])
        side = math.isqrt(tokens) if math.isqrt(tokens) ** 2 == tokens else 1
        return maps.reshape(len(maps), side, tokens // side, -1)


@dataclass(frozen=True)
class _RowEvidence:
    """Rows that cannot be read give none. Their own fault shows when they are asked for."""

    episode: Episode

    def numbers(self) -> RowNumbers | None:
        found = None
        with suppress(EpisodeError):
            found = RowNumbers(self.episode.column("frame_index").to_numpy())
            found = found._replace(timestamp=seconds(self.episode.column("timestamp"), "timestamp"))
        return found

    def states(self) -> Float[np.ndarray, "row joint"] | None:
        with suppress(EpisodeError):
            return self.episode.rows().states if self.episode.dataset.state_columns else None
        return None
