"""Reading a dataset of any format, an episode at a time."""

import hashlib
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int, Shaped

from fdjax.config.data import READING, DataSettings
from fdjax.config.loading import Overrides, override
from fdjax.config.settings import Settings
from fdjax.data.formats.array_input import ACTION, STATE, checked_arrays
from fdjax.data.formats.arrays import NOWHERE
from fdjax.data.formats.choice import open_reader
from fdjax.data.formats.columns import as_table, element_names, find_columns, finite_numbers, seconds
from fdjax.data.formats.curation import wrist_cameras
from fdjax.data.formats.frames import array_digest, decoded, frames_digest
from fdjax.data.formats.pairing import RowNumbers
from fdjax.data.formats.protocol import EpisodeMeta
from fdjax.data.formats.video import Image, VideoSpan
from fdjax.data.formats.video_index import Stretch
from fdjax.data.selection import (
    Episodes,
    default_camera,
    find_camera,
    list_cameras,
    select_episodes,
)
from fdjax.errors import EpisodeError, UserError
from fdjax.runtime.plugins import Plugins, add_plugins
from fdjax.storage.files import check_downloaded, digest
from fdjax.storage.sources import Folder, Source, open_source

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    """An episode's table. `actions[k]` was sent after frame k and `states[k]` were observed."""

    frame_index: Int[np.ndarray, "row"]
    actions: Float[np.ndarray, "row action"]
    states: Float[np.ndarray, "row joint"]

    def at(self, rows: Sequence[int]) -> "Rows":
        return Rows(self.frame_index[rows], self.actions[rows], self.states[rows])


class Dataset:
    """Episodes to train on, calibrate on or score. `open` and `from_arrays` make one."""

    def __init__(
        self,
        location: "DatasetLike | Source",
        settings: DataSettings,
        joints: bool = True,
        own: Mapping[str, object] | None = None,
    ) -> None:
        """Without `joints` it opens whatever its columns are called. `rows` then needs `find_joints`.

        `own` has the settings that were chosen for this dataset. Those about reading it win over `settings`,
        here and whenever it is opened again.
        """
        self.source: Source = source_of(location)
        self.own: Mapping[str, object] = {**own_settings(location), **(own or {})}
        self.settings = settings = _with_own(settings, self.own, self.source)
        self.root = self.source.path if isinstance(self.source, Folder) else Path(self.location or NOWHERE)
        self.reader = open_reader(self.source, settings)
        self.name, self.info = self.reader.name, self.reader.info
        self.cameras = [key for key, feature in self.info.features.items() if feature.is_camera]
        self.action_columns: tuple[str, ...] = ()
        self.state_columns: tuple[str, ...] = ()
        if joints:
            self.find_joints()

    @classmethod
    def open(cls, location: "DatasetLike", overrides: Overrides | None = None, plugins: Plugins = ()) -> Self:
        """A folder, a hub id or a bucket's address, with `data.*` settings such as `{"data.split": "val"}`.

        The dataset keeps the settings that say how it is read, whichever run reads it. `plugins` makes the
        file of an outside `data.reader` importable.
        """
        overrides = overrides or {}
        if other := [name for name in overrides if not name.startswith("data.")]:
            raise UserError(f"A dataset takes only data.* settings, such as data.split, but got {other[0]}.")
        add_plugins(plugins)
        overrides = {f"data.{name}": value for name, value in own_settings(location).items()} | {**overrides}
        settings = override(Settings(), overrides).data
        names = [name.removeprefix("data.").replace("-", "_") for name in overrides]
        return cls(location, settings, own={name: getattr(settings, name) for name in names})

    @classmethod
    def from_arrays(
        cls,
        episodes: Iterable[Mapping[str, Any]],
        fps: float,
        *,
        joint_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        name: str = "arrays",
    ) -> Self:
        """Episodes in memory, numbered from 0. The arrays are neither copied nor encoded.

        Each episode is a dictionary of NumPy, PyTorch or JAX arrays, or of lists, with a row for each step:

        - `images`: for each camera's name, uint8 RGB frames of shape (steps, height, width, 3).
        - `states` and `actions`: `actions[k]` was sent after frame k and `states[k]` were observed.
        - `features`, beside or in place of `images`: for each name, a vector, tokens or a map per step.
        - Optionally `task`, `success`, and `metadata` such as `{"onset_frame": 34}`.

        `joint_names` name the states, and the actions too if they are as many and lack `action_names`.
        """
        source = checked_arrays(episodes, fps, joint_names, action_names, name)
        return cls(source, DataSettings(), own={"action_column": ACTION, "state_column": STATE})

    def __str__(self) -> str:
        return str(self.source)

    def __repr__(self) -> str:
        cameras = list_cameras(self.cameras)
        return f"<Dataset {self}: {len(self)} episodes at {self.info.fps:g} fps, with {cameras}>"

    def __len__(self) -> int:
        return len(self.reader.ids)

    def __iter__(self) -> Iterator["Episode"]:
        return map(self.episode, sorted(self.reader.ids))

    @cached_property
    def location(self) -> str:
        """Opens it again. Empty for a dataset in memory."""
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
        return [
            key for key in self.cameras if not (self.info.features[key].is_depth or key.endswith("_depth"))
        ]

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


DatasetLike = str | Path | Dataset
"""A folder, a hub id or a bucket's address; or a dataset that is open, or was made from arrays."""


def source_of(location: DatasetLike | Source) -> Source:
    if isinstance(location, Dataset):
        return location.source
    if not isinstance(location, str | os.PathLike | Source):
        raise UserError(
            f"A {type(location).__name__} is not a dataset. Give a folder or a hub id, or make one with "
            "fdjax.Dataset.from_arrays."
        )
    return open_source(location)


def own_settings(location: DatasetLike | Source) -> Mapping[str, object]:
    return location.own if isinstance(location, Dataset) else {}


def _with_own(settings: DataSettings, own: Mapping[str, object], source: Source) -> DataSettings:
    for name in own:
        if name not in READING and own[name] != getattr(settings, name):
            _log.warning(
                "%s was opened with data.%s, which is the run's to choose. Give it to the command.",
                source,
                name,
            )
    return settings.model_copy(update={name: own[name] for name in own if name in READING})
