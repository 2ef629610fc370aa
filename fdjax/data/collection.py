"""From datasets and collections of them to the episodes to train on, and an account of all the others."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset, DatasetLike
from fdjax.data.demonstrations import check_demonstrations, is_demonstration
from fdjax.data.episodes import Episode
from fdjax.data.formats.curation import WRIST, Judgments, read_judgments
from fdjax.data.members import Member, find_members
from fdjax.data.selection import Episodes, list_cameras, select_episodes
from fdjax.errors import UserError
from fdjax.progress_bar import track
from fdjax.runtime.score.robot import short_name
from fdjax.storage.bucket import in_parallel
from fdjax.storage.files import StorageError
from fdjax.storage.sources import Folder, Source

_log = logging.getLogger(__name__)

_DATASETS_NAMED = 20


@dataclass(frozen=True)
class Omission:
    dataset: str
    episode_index: int | None
    """None for the whole dataset."""
    reason: str
    broken: bool = False
    """Whether it has a fault. Otherwise it is only not what training needs."""


@dataclass(frozen=True)
class Collection:
    groups: list[list[Episode]]
    """One for each dataset that has any. The datasets' names differ."""
    views: tuple[str, ...]
    """What to watch, by names that every dataset knows."""
    left_out: list[Omission]
    nested: bool
    """Whether any location was a collection, and not one dataset."""


class _Opened(NamedTuple):
    dataset: Dataset
    judgments: Judgments | None
    named: bool


def gather(
    locations: Sequence[DatasetLike | Source], episodes: Episodes, settings: DataSettings
) -> Collection:
    """Reads only metadata. `episodes` applies to each dataset."""
    if not locations:
        raise UserError("Give at least one dataset to train on.")
    members = find_members(locations, settings.reader)
    opened, left_out = _open_all(members, settings)
    _check_broken(left_out, sum(not member.stray for member in members), settings)
    nested = not all(member.named for member in members)
    views = settings.features or settings.cameras or (WRIST if nested else _default_view(opened),)
    selection = list(episodes) if isinstance(episodes, Iterator) else episodes
    ids = {index for item in opened for index in item.dataset.reader.ids}
    wanted = set(select_episodes(selection, ids)) if ids else set()
    judged = any(item.judgments is not None and not item.named for item in opened)
    groups = []
    for dataset, judgments, named in opened:
        try:
            check_views(dataset, views, strict=not named)
            if judged and judgments is None and not named:
                raise UserError("it has no judgments, unlike others here, so its successes are not known")
            chosen = dataset.episodes(selection) if named else _among(dataset, wanted)
            if dataset.settings.demonstrations:
                check_demonstrations(chosen)
        except UserError as error:
            if named or isinstance(error, StorageError):
                raise
            left_out.append(Omission(dataset.name, None, _clause(error)))
            continue
        reasons = [(episode, objection(episode, judgments)) for episode in chosen]
        left_out += [Omission(dataset.name, episode.meta.index, why) for episode, why in reasons if why]
        if kept := [episode for episode, why in reasons if not why]:
            groups.append(kept)
    _report(left_out)
    if not groups:
        raise UserError(
            f"No episode is left to train on. For instance, {left_out[0].dataset} is left out: "
            f"{left_out[0].reason}. Check the datasets with `fdjax inspect`, and the data settings."
        )
    return Collection(groups, settings.features or tuple(map(short_name, views)), left_out, nested)


def _open_all(members: Sequence[Member], settings: DataSettings) -> tuple[list[_Opened], list[Omission]]:
    each = map if all(isinstance(member.source, Folder) for member in members) else in_parallel
    opening = each(partial(_open, settings=settings), members)
    results = list(track(opening, "Opening datasets", len(members)) if len(members) > 1 else opening)
    return (
        [result for result in results if isinstance(result, _Opened)],
        [result for result in results if isinstance(result, Omission)],
    )


def _open(member: Member, settings: DataSettings) -> _Opened | Omission:
    if member.stray:
        return Omission(member.source.name, None, "it holds no LeRobot dataset")
    try:
        dataset = member.open(settings)
        _ = dataset.wrists  # A damaged list of camera kinds shows here.
        return _Opened(
            dataset, read_judgments(member.source) if dataset.settings.use_judgments else None, member.named
        )
    except (UserError, PermissionError) as error:
        if member.named or isinstance(error, StorageError):
            raise
        return Omission(member.source.name, None, _clause(error), broken=True)


def _check_broken(left_out: Sequence[Omission], total: int, settings: DataSettings) -> None:
    broken = [item for item in left_out if item.broken]
    if len(broken) > math.ceil(round(settings.max_broken_share * total, 6)):
        raise UserError(
            f"{len(broken)} of {total} datasets cannot be read, and data.max_broken_share allows "
            f"{settings.max_broken_share:.0%}. The first is {broken[0].dataset}: {broken[0].reason}."
        )


def _default_view(opened: Sequence[_Opened]) -> str:
    """The first dataset's camera, unless that name is not the wrist's in another."""
    name = short_name(opened[0].dataset.default_camera())
    wrists = [item.dataset.wrists for item in opened]
    differ = all(len(keys) == 1 for keys in wrists) and any(short_name(keys[0]) != name for keys in wrists)
    return WRIST if differ else name


def check_views(dataset: Dataset, views: Sequence[str], strict: bool) -> None:
    """If `strict`, a camera named wrist is not taken where the dataset says that it is elsewhere."""
    if strict and WRIST in views and not dataset.settings.features:
        if not dataset.wrists:
            raise UserError(f"it has no wrist camera among {list_cameras(dataset.cameras)}")
        if len(dataset.wrists) > 1 and WRIST not in map(short_name, dataset.wrists):
            raise UserError(f"it has several wrist cameras: {list_cameras(dataset.wrists)}")
    if len({dataset.view_key(view) for view in views}) < len(views):
        raise UserError(f"{', '.join(views)} names one view twice. Name each once.")


def _among(dataset: Dataset, wanted: set[int]) -> list[Episode]:
    if not (present := wanted.intersection(dataset.reader.ids)):
        raise UserError("--episodes matches none of its episodes")
    return [dataset.episode(index) for index in sorted(present)]


def objection(episode: Episode, judgments: Judgments | None) -> str | None:
    """Why an episode is not one to train on."""
    settings = episode.dataset.settings
    if settings.demonstrations and not is_demonstration(episode):
        return f"it is not a demonstration ({settings.demonstrations})"
    return None if judgments is None else judgments.objection(episode.meta.index, settings.min_judged_score)


def _report(left_out: Sequence[Omission]) -> None:
    datasets = [item for item in left_out if item.episode_index is None]
    for item in datasets[:_DATASETS_NAMED]:
        _log.warning("Leaving out %s: %s.", item.dataset, item.reason)
    if len(datasets) > _DATASETS_NAMED:
        _log.warning("Leaving out %d more datasets. run.json lists them.", len(datasets) - _DATASETS_NAMED)
    reasons = Counter(item.reason for item in left_out if item.episode_index is not None)
    for reason, count in reasons.most_common():
        _log.info("Leaving out %d of the episodes, where %s.", count, reason)


def _clause(error: Exception) -> str:
    return str(error).rstrip(".")
