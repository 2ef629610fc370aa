"""Reading a LeRobot dataset, an episode at a time."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from jaxtyping import Float, Int

from fdjax.config.data import DataSettings
from fdjax.data.metadata import EpisodeMeta, read_metadata
from fdjax.data.selection import Episodes, find_camera, list_cameras, select_episodes
from fdjax.data.video import Image, decode_image
from fdjax.errors import EpisodeError, UserError
from fdjax.files import digest, file_digest


@dataclass(frozen=True)
class Rows:
    """An episode's table. `actions[k]` was sent after frame k and `states[k]` were observed."""

    frame_index: Int[np.ndarray, "row"]
    actions: Float[np.ndarray, "row action"]
    states: Float[np.ndarray, "row joint"]


class Dataset:
    def __init__(self, root: str | Path, settings: DataSettings) -> None:
        self.root = Path(root)
        self.name = self.root.resolve().name
        self.settings = settings
        self.info, self._episodes = read_metadata(self.root)
        features = self.info.features
        self.cameras = [key for key, feature in features.items() if feature.dtype in ("video", "image")]
        for setting in ("action_column", "state_column"):
            if getattr(settings, setting) not in features:
                raise UserError(
                    f"{root} has no column {getattr(settings, setting)!r}. It has: {', '.join(features)}. "
                    f"Name the right one with --data.{setting}."
                )
        self.action_names = features[settings.action_column].flat_names()
        self.state_names = features[settings.state_column].flat_names()

    def episodes(self, selection: Episodes = None) -> list["Episode"]:
        return [Episode(self, self._episodes[index]) for index in select_episodes(selection, self._episodes)]

    def view_key(self, name: str) -> str:
        """This dataset's name for a camera, or for precomputed features."""
        if self.settings.features:
            if name in self.info.features or (self.root / "features" / name).is_dir():
                return name
            raise UserError(
                f"{self.root} has neither a column {name!r} nor a folder features/{name}. "
                f"Its columns: {', '.join(self.info.features)}."
            )
        key = find_camera(name, self.cameras)
        if key is None:
            raise UserError(
                f"{self.root} has no camera {name!r}. It has: {list_cameras(self.cameras)}. "
                "Training and scoring need the same camera under the same name."
            )
        return key


@dataclass(frozen=True)
class Episode:
    """Holds no data: each method reads what it returns."""

    dataset: Dataset
    meta: EpisodeMeta

    def __str__(self) -> str:
        return f"episode {self.meta.index} of {self.dataset.root}"

    def rows(self) -> Rows:
        settings = self.dataset.settings
        table = self._table(settings.action_column, settings.state_column)
        return Rows(
            frame_index=table["frame_index"].to_numpy().astype(np.int64),
            actions=self._numbers(table, settings.action_column),
            states=self._numbers(table, settings.state_column),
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
        if key in self.meta.videos:
            return self.meta.videos[key].content()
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

    def images(self, camera: str, rows: Sequence[int]) -> Iterator[Image]:
        key = self.dataset.view_key(camera)
        if key in self.meta.videos:
            return self.meta.videos[key].read(rows)
        encoded = self._encoded_images(key)
        return (decode_image(encoded[row]) for row in rows)

    def features(self, name: str, rows: Sequence[int]) -> Iterator[Float[np.ndarray, "rows columns feature"]]:
        maps = self._feature_maps(self.dataset.view_key(name))
        return (np.asarray(maps[row], np.float32) for row in rows)

    def _table(self, *columns: str) -> pa.Table:
        """Its rows in frame order, chosen by their own `episode_index`: row ranges are often wrong."""
        path = self.meta.data_file
        if not path.is_file():
            raise EpisodeError(f"{path} is missing")
        try:
            present = pq.read_schema(path).names
            if missing := [name for name in ("episode_index", *columns) if name not in present]:
                raise EpisodeError(f"{path} has no column {missing[0]!r}; it has {', '.join(present)}")
            wanted = list(dict.fromkeys(name for name in (*columns, "frame_index") if name in present))
            table = pq.read_table(path, columns=wanted, filters=pc.field("episode_index") == self.meta.index)
        except pa.ArrowException as error:
            raise EpisodeError(f"{path} cannot be read as parquet ({str(error).splitlines()[0]})") from None
        if len(table) != self.meta.length or not len(table):
            raise EpisodeError(f"{path} has {len(table)} of its rows, but meta/ says {self.meta.length}")
        if "frame_index" not in present:
            return table.append_column("frame_index", pa.array(range(len(table))))
        table = table.sort_by("frame_index")
        if (np.diff(table["frame_index"].to_numpy()) != 1).any():
            raise EpisodeError(
                f"its frame_index in {path} skips or repeats, so rows and frames cannot be paired"
            )
        return table

    def _numbers(self, table: pa.Table, column: str) -> Float[np.ndarray, "row value"]:
        values = table[column].combine_chunks()
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        ragged = False
        while pa.types.is_nested(values.type) and not pa.types.is_struct(values.type):
            ragged |= values.null_count > 0 or len(pc.unique(pc.list_value_length(values))) > 1
            values = values.flatten()
        width = math.prod(self.dataset.info.features[column].shape)
        if ragged or len(values) != len(table) * width or not pa.types.is_primitive(values.type):
            raise EpisodeError(
                f"{column} in {self.meta.data_file} does not hold {width} numbers in every row"
            )
        numbers = values.to_numpy(zero_copy_only=False).astype(np.float32).reshape(len(table), width)
        if not np.isfinite(numbers).all():
            row = int(np.argmin(np.isfinite(numbers).all(axis=1)))
            raise EpisodeError(f"{column} is not finite at row {row}")
        return numbers

    def _encoded_images(self, key: str) -> list[bytes | Path]:
        images: list[bytes | Path] = []
        for row, cell in enumerate(self._table(key)[key].to_pylist()):
            fields = cell if isinstance(cell, dict) else {"bytes": cell}
            file = self.dataset.root / (fields.get("path") or "")
            if not fields.get("bytes") and not file.is_file():
                raise EpisodeError(f"{key} has no image at row {row}")
            images.append(fields.get("bytes") or file)
        return images

    def _feature_maps(self, key: str) -> Float[np.ndarray, "row rows columns feature"]:
        if key in self.dataset.info.features:
            maps = self._numbers(self._table(key), key).reshape(-1, *self.dataset.info.features[key].shape)
        else:
            path = self.dataset.root / "features" / key / f"episode_{self.meta.index:06d}.npy"
            try:
                maps = np.load(path, mmap_mode="r")
            except (OSError, ValueError, EOFError):
                raise EpisodeError(f"{path} is missing or is not a NumPy array") from None
        if maps.ndim not in (2, 3, 4) or len(maps) != self.meta.length:
            raise EpisodeError(
                f"{key} has shape {maps.shape}, not a vector, tokens or a map for each of its rows"
            )
        if maps.ndim == 4:
            return maps
        tokens = math.prod(maps.shape[1:-1])
        side = math.isqrt(tokens) if math.isqrt(tokens) ** 2 == tokens else 1
        return maps.reshape(len(maps), side, tokens // side, -1)
