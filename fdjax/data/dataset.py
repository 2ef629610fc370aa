"""Opening a dataset of any format, and finding its cameras, joints and episodes."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fdjax.config.data import READING, DataSettings
from fdjax.config.loading import Overrides, override
from fdjax.config.settings import Settings
from fdjax.data.episodes import Episode
from fdjax.data.formats.array_input import ACTION, STATE, checked_arrays
from fdjax.data.formats.arrays import NOWHERE
from fdjax.data.formats.choice import open_reader
from fdjax.data.formats.columns import element_names, find_columns
from fdjax.data.formats.curation import wrist_cameras
from fdjax.data.selection import (
    Episodes,
    default_camera,
    find_camera,
    list_cameras,
    select_episodes,
)
from fdjax.errors import UserError
from fdjax.runtime.plugins import Plugins, add_plugins
from fdjax.storage.sources import Folder, Source, open_source

_log = logging.getLogger(__name__)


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

    def __iter__(self) -> Iterator[Episode]:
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

    def episodes(self, selection: Episodes = None) -> list[Episode]:
        return [self.episode(index) for index in select_episodes(selection, self.reader.ids)]

    def episode(self, index: int) -> Episode:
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
