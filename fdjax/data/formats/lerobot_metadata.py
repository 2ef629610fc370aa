"""The meta/ folder of a LeRobot dataset, v2.0 to v3.0, and the mixtures that home-made writers leave."""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, ValidationError

from fdjax.config.loading import describe
from fdjax.data.formats.protocol import (
    MAX_EPISODE_LIST_MB,
    MAX_EPISODE_ROWS,
    DatasetInfo,
    EpisodeMeta,
    VideoPlace,
    check_episode_count,
    fetch_metadata,
)
from fdjax.errors import EpisodeError, UserError
from fdjax.storage.files import check_downloaded, read_json, read_text
from fdjax.storage.sources import Source

INFO = "meta/info.json"

Entry = dict[str, Any]

_TABLE = re.compile(r"meta/episodes/([^./][^/]*/)*[^./][^/]*\.parquet")
_MAX_TABLE_MB = 1000
_POINTERS = ("data/", "videos/", "meta/", "stats")


class LeRobotInfo(DatasetInfo):
    codebase_version: str | float
    data_path: str
    video_path: str | None = None
    chunks_size: int = Field(1000, gt=0)
    total_episodes: Any = None
    total_frames: Any = None

    @property
    def version(self) -> str:
        return str(self.codebase_version).strip().lstrip("vV")

    @property
    def major(self) -> str:
        return self.version.split(".")[0]


def read_info(source: Source) -> LeRobotInfo:
    path = fetch_metadata(source, INFO)
    stored = read_json(path)
    if isinstance(stored, dict) and str(stored.get("storage_format")).lower() == "lance":
        raise UserError(
            f"{source} uses the lance storage format. Convert it to parquet and mp4 with LeRobot."
        )
    try:
        info = LeRobotInfo.model_validate(stored)
    except ValidationError as error:
        raise UserError(f"{path} is incomplete or wrong: {describe(error)}. Repair it.") from None
    if info.major not in ("2", "3"):
        raise UserError(f"{source} is LeRobot {info.codebase_version}. Convert it to v2.0, v2.1 or v3.0.")
    return info


def read_episodes(source: Source, info: LeRobotInfo) -> tuple[dict[int, EpisodeMeta], list[str]]:
    """Also gives the lists that a crash left unreadable beside whole ones.

    A bad entry becomes its episode's fault. What spoils every entry is refused.
    """
    episodes: dict[int, EpisodeMeta] = {}
    listed = []
    entries, unreadable = _entries(source, info)
    for entry in entries:
        try:
            index = _whole(entry, "episode_index")
        except EpisodeError as error:
            raise UserError(f"An episode of {source} cannot be identified: {error}. Repair it.") from None
        try:
            episode = _episode(info, index, entry)
        except EpisodeError as error:
            episode = EpisodeMeta(index, 0, fault=str(error))
        listed.append(episode)
        if _essence(episodes.setdefault(index, episode)) != _essence(episode):
            episodes[index] = EpisodeMeta(index, 0, fault="meta/ lists it twice, differently")
    if not episodes:
        raise UserError(f"{source} lists no episodes. Record some, or check the path.")
    if all(episode.fault for episode in listed):
        raise UserError(f"No episode of {source} can be read. For the first, {listed[0].fault}. Repair it.")
    return _bounded(episodes, listed), unreadable


def read_tasks(source: Source) -> dict[int, str]:
    if source.stamp("meta/tasks.parquet"):
        entries = _parquet_entries(source, ["meta/tasks.parquet"])[0]
    else:
        entries = _jsonl_entries(source, "meta/tasks.jsonl")
    try:
        return {
            int(item["task_index"]): str(item.get("task") or item["__index_level_0__"]) for item in entries
        }
    except (KeyError, TypeError, ValueError):
        raise UserError(f"The tasks of {source} lack their task_index or text. Repair them.") from None


def _entries(source: Source, info: LeRobotInfo) -> tuple[list[Entry], list[str]]:
    """From the list that its version prescribes, or else from the other kind."""
    if info.major == "2" and (entries := _jsonl_entries(source, "meta/episodes.jsonl")):
        return entries, []
    tables = list(filter(_TABLE.fullmatch, source.list("meta/episodes")))
    if not tables and source.stamp("meta/episodes.parquet"):
        tables = ["meta/episodes.parquet"]
    if not tables and not source.stamp("meta/episodes.jsonl"):
        raise UserError(
            f"{source} has no list of episodes: neither a parquet file under meta/episodes nor "
            "meta/episodes.jsonl. Restore it from a good copy."
        )
    return _parquet_entries(source, tables) if tables else (_jsonl_entries(source, "meta/episodes.jsonl"), [])


def _jsonl_entries(source: Source, name: str) -> list[Entry]:
    path = fetch_metadata(source, name, MAX_EPISODE_LIST_MB)
    text = read_text(path).rstrip() if path.is_file() else ""
    check_episode_count(text.count("\n") + 1, source)
    entries = []
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            entries += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{path}, line {number} is not a JSON object. Repair or remove it.") from None
    return entries


def _parquet_entries(source: Source, names: list[str]) -> tuple[list[Entry], list[str]]:
    """Also the names of those that are not whole. Statistics, the bulk, are neither read nor counted."""
    tables, unreadable, count, size = [], [], 0, 0
    for name in names:
        path = fetch_metadata(source, name, _MAX_TABLE_MB)
        try:
            with pq.ParquetFile(path) as file:
                footer = file.metadata
                check_episode_count(count := count + footer.num_rows, source)
                kept = [at for at, leaf in enumerate(file.schema) if not leaf.path.startswith("stats")]
                for group in map(footer.row_group, range(footer.num_row_groups)):
                    size += sum(group.column(at).total_uncompressed_size for at in kept)
                if size > MAX_EPISODE_LIST_MB * 1_000_000:
                    raise UserError(
                        f"With {path}, the list unpacks to over {MAX_EPISODE_LIST_MB} MB, which is the "
                        "limit. Check the file, or split the dataset."
                    )
                columns = [name for name in file.schema_arrow.names if not name.startswith("stats")]
                tables.append(file.read(columns, use_threads=False))
        except (pa.ArrowException, OSError):
            check_downloaded(path)
            unreadable.append(name)
    if not tables:
        raise UserError(f"{path} is not a whole parquet file. Restore it from a good copy.")
    return [entry for table in tables for entry in table.to_pylist()], unreadable


def _episode(info: LeRobotInfo, index: int, entry: Entry) -> EpisodeMeta:
    stated = next((name for name in ("num_frames", "length") if entry.get(name) is not None), None)
    if stated is None and "dataset_to_index" in entry:
        length = _whole(entry, "dataset_to_index") - _whole(entry, "dataset_from_index")
    else:
        length = _whole(entry, stated or "length")
    if not 0 < length <= MAX_EPISODE_ROWS:
        raise EpisodeError(f"meta/ gives it {length:,} rows, and the limits are 1 and {MAX_EPISODE_ROWS:,}")
    task = _single(entry.get("tasks") or entry.get("task"))
    return EpisodeMeta(
        index=index,
        length=length,
        task=task if isinstance(task, str) else "",
        data_file=_file(info, "data_path", index, entry, "data"),
        videos={
            key: _video(info, index, entry, key, length)
            for key, feature in info.features.items()
            if feature.dtype == "video"
        },
        fields={name: value for name, value in entry.items() if not name.startswith(_POINTERS)},
    )


def _video(info: LeRobotInfo, index: int, entry: Entry, key: str, length: int) -> VideoPlace:
    prefix = f"videos/{key}"
    try:
        file = _file(info, "video_path", index, entry, prefix, video_key=key)
        start = _number(entry, f"{prefix}/from_timestamp") if f"{prefix}/from_timestamp" in entry else 0.0
        ends = entry.get(f"{prefix}/to_timestamp") is not None
        stop = _number(entry, f"{prefix}/to_timestamp") if ends else math.inf
        # Some writers give the time of the last frame, and not that of its end.
        return VideoPlace(file, start, stop + (abs((stop - start) * info.fps + 1 - length) < 0.5) / info.fps)
    except EpisodeError as error:
        return VideoPlace("", 0.0, 0.0, str(error))


def _file(info: LeRobotInfo, setting: str, index: int, entry: Entry, prefix: str, **known: object) -> str:
    """Fills a path template of either version."""
    if (template := getattr(info, setting)) is None:
        raise EpisodeError(f"{INFO} has no {setting}")
    chunk = index // info.chunks_size
    known |= {"episode_index": index, "episode_chunk": chunk, "chunk_index": chunk}
    for name in ("chunk_index", "file_index"):
        if "{" + name in template and (f"{prefix}/{name}" in entry or "{episode_index" not in template):
            known[name] = _whole(entry, f"{prefix}/{name}")
    try:
        return template.format(**known)
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise EpisodeError(f"the {setting} of {INFO} cannot be filled in ({error})") from None


def _bounded(episodes: dict[int, EpisodeMeta], listed: list[EpisodeMeta]) -> dict[int, EpisodeMeta]:
    """Whatever to_timestamp claims, an episode ends where the next in its file begins."""
    owners: dict[str, dict[float, set[int]]] = defaultdict(lambda: defaultdict(set))
    ends: dict[str, float] = defaultdict(float)
    for episode in listed:
        for place in episode.videos.values():
            owners[place.file][place.start].add(episode.index)
            ends[place.file] = max(ends[place.file], place.stop)
    starts = {file: [*sorted(times), math.inf] for file, times in owners.items()}

    def bounded(place: VideoPlace, index: int) -> VideoPlace:
        following = starts[place.file][bisect_right(starts[place.file], place.start)]
        twin = next((other for other in owners[place.file][place.start] if other != index), None)
        extent = starts[place.file][0], ends[place.file]
        return place._replace(stop=min(place.stop, following), twin=twin, extent=extent)

    return {
        index: replace(episode, videos={key: bounded(place, index) for key, place in episode.videos.items()})
        for index, episode in episodes.items()
    }


def _essence(episode: EpisodeMeta) -> object:
    """What two entries for one episode must agree on."""
    labels = [str(episode.fields.get(name)) for name in ("success", "success_class", "onset_frame")]
    return episode.length, episode.task, episode.data_file, episode.videos, labels


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _number(entry: Entry, name: str) -> float:
    if entry.get(name) is None:
        raise EpisodeError(f"its entry in meta/ lacks {name}")
    try:
        if 0 <= (number := float(_single(entry[name]))) < 2**53:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise EpisodeError(f"its entry in meta/ has {entry[name]!r:.40} for {name}")


def _whole(entry: Entry, name: str) -> int:
    if not (number := _number(entry, name)).is_integer():
        raise EpisodeError(f"its entry in meta/ has {number} for {name}")
    return int(number)
