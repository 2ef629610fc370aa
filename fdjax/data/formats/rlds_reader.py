"""The steps of an RLDS dataset as rows. Nested keys are joined by dots, as in `observation.state`.

tensorflow-datasets supplies the feature descriptions and the parser. Its builders, which look for datasets
in a public bucket, are never made.
"""

import json
import logging
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow_datasets as tfds
from google.protobuf.message import DecodeError
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from tensorflow_datasets.core.example_parser import ExampleParserNp

from fdjax.config.data import DataSettings
from fdjax.config.loading import describe
from fdjax.data.formats.protocol import DatasetInfo, EpisodeMeta, Feature, check_episode_count, fetch_metadata
from fdjax.data.formats.reader import Reader
from fdjax.data.formats.records import read_array_record, read_tfrecord
from fdjax.errors import EpisodeError, UserError
from fdjax.storage.files import read_json
from fdjax.storage.sources import Source

_log = logging.getLogger(__name__)

_RECORD_READERS = {"tfrecord": read_tfrecord, "array_record": read_array_record}
_TASK = re.compile(r"(^|\.)((natural_)?language_)?instruction$")


class _Split(BaseModel):
    name: str
    lengths: list[NonNegativeInt] = Field([], alias="shardLengths")
    template: str = Field("", alias="filepathTemplate")


class _Description(BaseModel):
    name: str
    file_format: str = Field("tfrecord", alias="fileFormat")
    splits: list[_Split]


class RldsReader(Reader):
    """An episode's id is its position in the split."""

    nested, states_fps = True, False

    def __init__(self, source: Source, settings: DataSettings) -> None:
        super().__init__(source, settings)
        folder, *others = folders = _folders(source)
        if others:
            raise UserError(
                f"{source} holds several RLDS datasets: {', '.join(folders[:10])}. Give one of them."
            )
        description = _read_description(source, folder)
        split = _choose_split(source, description, settings.split)
        self.name = description.name
        self.other_splits = [
            item.name for item in description.splits if sum(item.lengths) and item is not split
        ]
        self.format = f"RLDS in {description.file_format}, split {split.name}"
        self._read_record = _RECORD_READERS[description.file_format]
        self._shards = [folder + name for name in _shard_names(source, description, split)]
        self._firsts = [0, *accumulate(split.lengths)]
        check_episode_count(self._firsts[-1], source)
        self.ids = range(self._firsts[-1])
        self._steps, self._extras = _read_features(source, folder)
        self._stamp = [source.stamp(folder + name) for name in ("dataset_info.json", "features.json")]
        features = {_column(path): _described(leaf) for path, leaf in self._steps.items()}
        self._paths = dict(zip(features, self._steps, strict=True))
        self.info = DatasetInfo.model_construct(fps=settings.fps or settings.rate, features=features)
        if settings.fps is None:
            _log.warning(
                "%s states no frame rate, so each of its steps counts as one step of the model, at %g Hz. "
                "--data.fps gives the true rate.",
                source,
                settings.rate,
            )

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return bool(_folders(source))

    def meta(self, index: int) -> EpisodeMeta:
        file = self._shards[bisect_right(self._firsts, index) - 1]
        texts = [name for name, feature in self.info.features.items() if feature.dtype == "string"]
        task = next((self._paths[name] for name in texts if _TASK.search(name)), None)
        counted = task or self._paths.get("is_first") or next(iter(self._steps))
        try:
            values = self._parse(index, {counted: self._steps[counted]}, self._extras)
        except EpisodeError as error:
            return EpisodeMeta(index, 0, data_file=file, fault=str(error))
        steps = values.pop(counted)
        if not len(steps):
            return EpisodeMeta(index, 0, data_file=file, fault=f"its record in {file} has no steps")
        fields = {
            _column(path).removeprefix("episode_metadata."): _plain(item) for path, item in values.items()
        }
        return EpisodeMeta(index, len(steps), _plain(steps[0]) if task else "", file, fields=fields)

    def table(self, meta: EpisodeMeta, columns: Sequence[str]) -> pa.Table:
        if missing := [name for name in columns if name not in self._paths]:
            raise EpisodeError(f"its steps have no {missing[0]!r}; they have {', '.join(self._paths)}")
        leaves = {self._paths[name]: self._steps[self._paths[name]] for name in columns}
        values = self._parse(meta.index, leaves, {})
        for path, steps in values.items():
            if len(steps) != meta.length:
                raise EpisodeError(f"{path} in {meta.data_file} has {len(steps)} of its {meta.length} steps")
        arrays = {_column(path): _array(leaves[path], steps) for path, steps in values.items()}
        # The last step's action is invalid, and often not even finite. The one before takes its place.
        sent = np.minimum(np.arange(meta.length), max(meta.length - 2, 0))
        arrays |= {name: array.take(sent) for name, array in arrays.items() if "action" in name.split(".")[0]}
        return pa.table(arrays | {"frame_index": np.arange(meta.length)})

    def stamp(self, meta: EpisodeMeta) -> object:
        return self._stamp, self.source.stamp(meta.data_file)

    def _parse(self, index: int, steps: dict[str, Any], extras: dict[str, Any]) -> dict[str, Any]:
        """Only the features asked for, with images still encoded."""
        shard = bisect_right(self._firsts, index) - 1
        path, position = self.source.fetch(self._shards[shard]), index - self._firsts[shard]
        if not path.is_file():
            raise EpisodeError(f"{path} is missing")
        forms = {key: tfds.features.Sequence(leaf) for key, leaf in steps.items()} | extras
        parser = ExampleParserNp({key: form.get_serialized_info() for key, form in forms.items()})
        try:
            return dict(parser.parse_example(self._read_record(path, position)))
        except (DecodeError, KeyError, ValueError, AttributeError, TypeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise EpisodeError(f"record {position} of {path} does not fit features.json ({cause})") from None


def _folders(source: Source) -> list[str]:
    """Itself, as "", or else the nearest, down to NAME/CONFIG/VERSION/. Each of those ends in a slash."""
    folders = [""]
    for _ in range(3):
        if any(source.stamp(f"{folder}dataset_info.json") for folder in folders):
            break
        folders = [
            f"{folder}{name}/" for folder in folders for name in source.entries(folder)[0] if name[0] != "."
        ]
    return [folder for folder in folders if source.stamp(f"{folder}dataset_info.json")]


def _read_description(source: Source, folder: str) -> _Description:
    path = fetch_metadata(source, f"{folder}dataset_info.json")
    try:
        description = _Description.model_validate(read_json(path))
    except ValidationError as error:
        raise UserError(f"{path} is incomplete or wrong: {describe(error)}. Repair it.") from None
    if description.file_format not in _RECORD_READERS:
        raise UserError(f"{source} is stored as {description.file_format}. Convert it to array_record.")
    return description


def _choose_split(source: Source, description: _Description, wanted: str) -> _Split:
    splits = {split.name: split for split in description.splits if sum(split.lengths)}
    name = wanted or (next(iter(splits)) if len(splits) == 1 else "train")
    if name not in splits:
        raise UserError(
            f"{source} has no episodes in a split {name!r}. Its splits: {', '.join(splits) or 'none'}. "
            "Choose with --data.split."
        )
    return splits[name]


def _shard_names(source: Source, description: _Description, split: _Split) -> list[str]:
    count = len(split.lengths)
    try:
        template = tfds.core.ShardedFileTemplate(
            ".", split.template, description.name, split.name, description.file_format
        )
        return [template.relative_filepath(shard_index=at, num_shards=count) for at in range(count)]
    except (LookupError, ValueError) as error:
        raise UserError(f"The file names of {source} cannot be made out ({error}). Repair them.") from None


def _read_features(source: Source, folder: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The features of a step, and the single values of an episode, by their keys in a record."""
    path = fetch_metadata(source, f"{folder}features.json")
    stored = read_json(path)
    # tensorflow-datasets would import whichever module the file names.
    for name in re.findall(r'"(?:pythonClassName|python_class_name|type)": "([^"]*)"', json.dumps(stored)):
        if not name.startswith("tensorflow_datasets.core.features."):
            raise UserError(f"{path} uses the custom feature {name}. Store it with a standard one.")
    try:
        features = tfds.features.FeatureConnector.from_json(stored)
        steps = dict(_leaves(features["steps"].feature, "steps/"))
    except Exception as error:  # Its parser raises whatever the damage leads to.
        raise UserError(
            f"{path} does not describe RLDS episodes with steps ({error!r:.200}). Check the path."
        ) from None
    if not steps:
        raise UserError(f"The steps in {path} hold neither numbers nor images. Check the path.")
    return steps, {key: leaf for key, leaf in _leaves(features, "") if leaf.shape == ()}


def _leaves(features: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Images, texts, and numbers of a fixed shape."""
    for name, feature in sorted(features.items()):
        if isinstance(feature, tfds.features.FeaturesDict):
            yield from _leaves(feature, f"{prefix}{name}/")
        elif isinstance(feature, tfds.features.Image) or (
            isinstance(feature, tfds.features.Tensor) and None not in feature.shape
        ):
            yield prefix + name, feature


def _column(path: str) -> str:
    return path.removeprefix("steps/").replace("/", ".")


def _described(leaf: Any) -> Feature:
    dtype = np.dtype(leaf.np_dtype)
    colour = dtype == np.uint8 and len(leaf.shape) == 3 and leaf.shape[2] == 3
    if colour or isinstance(leaf, tfds.features.Image):
        return Feature(dtype="image", shape=leaf.shape, info={"is_depth_map": dtype != np.uint8})
    return Feature(dtype="string" if dtype.kind in "OSU" else dtype.name, shape=leaf.shape)


def _array(leaf: Any, steps: np.ndarray) -> pa.Array:
    kind = _described(leaf).dtype
    if isinstance(leaf, tfds.features.Image):
        return pa.array(list(steps), pa.large_binary())
    if kind == "string":
        return pa.array([_plain(step) for step in steps])
    if steps.dtype == object:
        steps = np.stack([leaf.decode_example_np(step) for step in steps])
    if kind == "image":
        header = f"P6\n{leaf.shape[1]} {leaf.shape[0]}\n255\n".encode()  # Makes raw pixels a PPM image.
        return pa.array([header + step.tobytes() for step in steps], pa.large_binary())
    return pa.FixedSizeListArray.from_arrays(steps.ravel(), steps[0].size) if leaf.shape else pa.array(steps)


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
