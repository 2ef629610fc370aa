"""Reading a LeRobot or RLDS dataset, an episode at a time."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int, Shaped

from fdjax.config.data import DataSettings
from fdjax.data.formats.choice import open_reader
from fdjax.data.formats.columns import element_names, find_columns, finite_numbers
from fdjax.data.formats.curation import wrist_cameras
from fdjax.data.formats.protocol import EpisodeMeta
from fdjax.data.formats.video import Image, VideoSpan, decode_image
from fdjax.data.selection import (
    Episodes,
    default_camera,
    find_camera,
    list_cameras,
    select_episodes,
)
from fdjax.errors import EpisodeError, UserError
from fdjax.storage.files import digest, file_digest
from fdjax.storage.sources import Folder, Source, open_source


@dataclass(frozen=True)
class Rows:
    """An episode's table. `actions[k]` was sent after frame k and `states[k]` were observed."""

    frame_index: Int[np.ndarray, "row"]
    actions: Float[np.ndarray, "row action"]
    states: Float[np.ndarray, "row joint"]


class Dataset:
    def __init__(self, location: str | Path | Source, settings: DataSettings, joints: bool = True) -> None:
        """Without `joints` it opens whatever its columns are called. `rows` then needs `find_joints`."""
        self.source = open_source(location)
        self.root = self.source.path if isinstance(self.source, Folder) else Path(self.source.location)
        self.reader = open_reader(self.source, settings)
        self.name, self.info = self.reader.name, self.reader.info
        self.settings = settings
        self.cameras = [key for key, feature in self.info.features.items() if feature.is_camera]
        self.action_columns: tuple[str, ...] = ()
        self.state_columns: tuple[str, ...] = ()
        if joints:
            self.find_joints()

    def __str__(self) -> str:
        return str(self.source)

    @cached_property
    def location(self) -> str:
        return self.source.location

    def find_joints(self) -> None:
        self.action_columns, self.state_columns = (
            self._columns("action_column"),
            self._columns("state_column"),
        )

    @cached_property
    def action_names(self) -> tuple[str, ...]:
        return element_names(self.action_columns, self.info.features)

    @cached_property
    def state_names(self) -> tuple[str, ...]:
        return element_names(self.state_columns, self.info.features)

    def episodes(self, selection: Episodes = None) -> list["Episode"]:
        return [self.episode(index) for index in select_episodes(selection, self.reader.ids)]

    def episode(self, index: int) -> "Episode":
        return Episode(self, self.reader.meta(index))

    @property
    def colour_cameras(self) -> list[str]:
        return [key for key in self.cameras if not self.info.features[key].is_depth]

    @cached_property
    def wrists(self) -> list[str]:
        """The cameras said to be on a wrist. If there is one, the name `wrist` stands for it."""
        return wrist_cameras(self.source, self.colour_cameras)

    def default_camera(self) -> str:
        return self.wrists[0] if len(self.wrists) == 1 else default_camera(self.colour_cameras)

    def view_key(self, name: str) -> str:
        """This dataset's name for a camera, or for precomputed features."""
        if name in self.settings.features or (self.settings.features and not find_camera(name, self.cameras)):
            self.check_vectors(name)
            return name
        key = self.wrists[0] if name == "wrist" and len(self.wrists) == 1 else find_camera(name, self.cameras)
        if key is None:
            raise UserError(
                f"{self} has no camera {name!r}. It has: {list_cameras(self.cameras)}. "
                "Training and scoring need the same camera under the same name."
            )
        return key

    def check_vectors(self, name: str) -> None:
        if name not in self.info.features and name not in self._side_folders:
            raise UserError(
                f"{self} has neither a column {name!r} nor a folder features/{name}. "
                f"Its columns: {', '.join(self.info.features)}."
            )

    @cached_property
    def _side_folders(self) -> Sequence[str]:
        return self.source.entries("features")[0]

    def _columns(self, setting: str) -> tuple[str, ...]:
        wanted = getattr(self.settings, setting)
        return find_columns(wanted, self.info.features, self.reader.nested, f"data.{setting}", str(self))


@dataclass(frozen=True, slots=True)
class Episode:
    """Holds no data: each method reads what it returns."""

    dataset: Dataset
    meta: EpisodeMeta

    def __str__(self) -> str:
        return f"episode {self.meta.index} of {self.dataset}"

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
            images = self._encoded_images(key)
            return digest(
                [file_digest(i) if isinstance(i, Path) else hashlib.sha256(i).hexdigest() for i in images]
            )
        features = self._feature_maps(key)
        return digest(
            features.shape,
            features.dtype.str,
            hashlib.sha256(np.ascontiguousarray(features).data).hexdigest(),
        )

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
        return VideoSpan(path, place.start, place.stop, self.meta.length, self.dataset.info.fps)

    def images(self, camera: str, rows: Sequence[int]) -> Iterator[Image]:
        if video := self.video(camera):
            return video.read(rows)
        key = self.dataset.view_key(camera)
        return self._decoded(key, self._encoded_images(key), rows)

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
        return self.dataset.reader.table(self.meta, columns)

    def _numbers(self, table: pa.Table, column: str) -> Float[np.ndarray, "row value"]:
        width = self.dataset.info.features[column].width
        return finite_numbers(table[column], width, f"{column} in {self.meta.data_file}")

    def _encoded_images(self, key: str) -> list[bytes | Path]:
        images: list[bytes | Path] = []
        for row, cell in enumerate(self.column(key).to_pylist()):
            encoded, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
            if encoded and isinstance(encoded, bytes):
                images.append(encoded)
            elif name and isinstance(name, str) and (file := self.dataset.source.fetch(name)).is_file():
                images.append(file)
            else:
                raise EpisodeError(f"{key} in {self.meta.data_file} has no PNG or JPEG image at row {row}")
        return images

    def _decoded(self, key: str, encoded: Sequence[bytes | Path], rows: Sequence[int]) -> Iterator[Image]:
        for row in rows:
            try:
                yield decode_image(encoded[row])
            except EpisodeError as error:
                raise EpisodeError(f"at row {row} of {key} in {self.meta.data_file}, {error}") from None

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


DatasetLike = str | Path | Dataset
"""A folder, a hub id or a bucket's address; or a dataset that is open, or was made from arrays."""
