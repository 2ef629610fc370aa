"""`inspect`: whether a dataset, or each dataset of a collection, is fit to train on. It needs no JAX."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fdjax.config.loading import Overrides, load_settings
from fdjax.config.settings import Settings
from fdjax.data.collection import check_views, objection
from fdjax.data.dataset import Dataset, DatasetLike, source_of
from fdjax.data.episodes import Episode
from fdjax.data.formats.curation import WRIST, read_judgments
from fdjax.data.formats.lerobot_reader import UNREADABLE_LIST, LeRobotReader
from fdjax.data.inspection.contact_sheet import check_sheet_path, write_contact_sheet
from fdjax.data.inspection.examination import Findings, Problem, compare, examine
from fdjax.data.inspection.summary import Inspection, summarise
from fdjax.data.labels import LabelsLike, failure, labels_name, read_labels
from fdjax.data.members import Member, find_members
from fdjax.data.selection import Episodes
from fdjax.errors import EpisodeError, UserError
from fdjax.progress_bar import track
from fdjax.runtime.plugins import Plugins, add_plugins
from fdjax.storage.bucket import local_output
from fdjax.storage.files import StorageError, digest
from fdjax.storage.sources import Source
from fdjax.storage.threads import cores, mapped

_QUICKLY_DECODED = 5
_MAX_THREADS = 16


@dataclass(frozen=True)
class CollectionInspection:
    dataset: str
    episodes: int
    frames: int
    fps: float | None
    """The commonest."""
    cameras: tuple[str, ...]
    usable: int
    problems: tuple[Problem, ...]
    """Those of every dataset, and one for each that cannot be opened."""
    fit: bool
    verdict: str
    datasets: tuple[Inspection, ...]


def inspect(
    dataset: DatasetLike,
    *,
    episodes: Episodes = None,
    labels: LabelsLike | None = None,
    contact_sheet: str | Path | None = None,
    quick: bool = False,
    config: str | Path = "small",
    overrides: Overrides | None = None,
    plugins: Plugins = (),
) -> Inspection | CollectionInspection:
    """Read every row and decode every frame; with `quick`, the frames of only a few episodes per dataset.

    `plugins` makes the file of an outside `data.reader` importable.
    """
    add_plugins(plugins)
    source = source_of(dataset)
    if contact_sheet is not None:
        check_sheet_path(local_output(contact_sheet), source.location)
    selection = list(episodes) if isinstance(episodes, Iterator) else episodes
    settings = load_settings(config, overrides)
    inspector = _Inspector(settings, selection, quick)
    members = find_members([dataset if isinstance(dataset, Dataset) else source], settings.data.reader)
    if members[0].named:
        result: Inspection | CollectionInspection = inspector.single(members[0], labels)
    elif labels is None:
        result = inspector.collection(source, members)
    else:
        raise UserError(
            f"A labels file belongs to one dataset, and {source} is a collection. Give one of them."
        )
    if contact_sheet is not None:
        write_contact_sheet(Path(contact_sheet), inspector.pictured)
    return result


class _Inspector:
    """Remembers the episodes that it has seen, so that it finds duplicates across datasets too."""

    def __init__(self, settings: Settings, selection: Episodes, quick: bool) -> None:
        self._settings, self._selection, self._quick = settings, selection, quick
        self._first: dict[str, Episode] = {}
        self.pictured: list[tuple[Episode, Sequence[str]]] = []

    def collection(self, source: Source, members: Sequence[Member]) -> CollectionInspection:
        parts, unopened = [], []
        for member in track(members, "Inspecting datasets"):
            if member.stray:
                unopened.append(Problem("warning", "it holds no LeRobot dataset", member.source.name))
                continue
            try:
                parts.append(self._member(member.source))
            except StorageError:
                raise
            except (UserError, PermissionError) as error:
                unopened.append(Problem("error", str(error).rstrip("."), member.source.name))
        rates, fit = Counter(part.fps for part in parts), [part for part in parts if part.fit]
        return CollectionInspection(
            dataset=source.name,
            episodes=sum(part.episodes for part in parts),
            frames=sum(part.frames for part in parts),
            fps=max(rates, key=rates.__getitem__, default=None),
            cameras=tuple(dict.fromkeys(camera for part in parts for camera in part.cameras)),
            usable=sum(part.usable for part in parts),
            problems=(*unopened, *(problem for part in parts for problem in part.problems)),
            fit=bool(fit),
            verdict=f"{len(fit)} of {sum(not member.stray for member in members)} datasets are fit to "
            f"train on, and training takes {sum(part.trainable for part in fit)} of their episodes.",
            datasets=tuple(parts),
        )

    def single(self, member: Member, labels: LabelsLike | None) -> Inspection:
        return self._inspect(member.open(self._settings.data, joints=False), labels, alone=True)

    def _member(self, source: Source) -> Inspection:
        """In a collection, training watches the wrist unless it is told otherwise."""
        data = self._settings.data
        dataset = Dataset(source, data, joints=False)
        result = self._inspect(dataset, None, alone=False)
        try:
            check_views(dataset, data.features or data.cameras or (WRIST,), strict=True)
        except UserError as error:
            return replace(result, fit=False, verdict=f"Not fit to train on: {str(error).rstrip('.')}.")
        return result

    def _inspect(self, dataset: Dataset, labels: LabelsLike | None, alone: bool) -> Inspection:
        problems = list(_miscounts(dataset))
        try:
            dataset.find_joints()
        except UserError as error:
            problems.append(Problem("error", str(error).rstrip("."), dataset.name))
        named = self._settings.data.cameras or self._settings.data.features
        views = [dataset.view_key(name) for name in named] or dataset.colour_cameras
        chosen = dataset.episodes(self._selection)
        given = read_labels(chosen, labels) if labels is not None else None
        judgments = read_judgments(dataset.source) if dataset.settings.use_judgments else None
        stride = -(-len(chosen) // _QUICKLY_DECODED) if self._quick else 1
        examined = mapped(
            lambda place: examine(chosen[place], views, self._settings.model, decode=place % stride == 0),
            range(len(chosen)),
            min(cores(), _MAX_THREADS),
        )
        found = list(track(examined, "Inspecting episodes", len(chosen)) if alone else examined)
        for item in found:
            item.label = given.get(item.episode.meta.index) if given else item.label
            item.objection = failure(item.episode, item.label) or objection(item.episode, judgments)
            self._note_duplicate(item)
        compare([item for item in found if not item.objection])
        if self._selection is None and dataset.action_columns:
            problems += self._repeats_in_other_splits(dataset, views)
        self.pictured += [
            (episode, [view for view in views if view in dataset.cameras]) for episode in chosen
        ]
        return summarise(found, views, problems, None if labels is None else labels_name(labels))

    def _note_duplicate(self, item: Findings) -> None:
        pictured = item.contents and not (item.surveys and all(seen.blank for seen in item.surveys.values()))
        frames = digest(sorted(item.contents.values())) if pictured else ""
        marks = {
            "is a duplicate of": item.fingerprint and digest(item.fingerprint, frames),
            "has other frames, but the same actions and states as": item.fingerprint,
            "has the same frames as": frames,
        }
        for words, mark in marks.items():
            if mark and (first := self._first.setdefault(mark, item.episode)) is not item.episode:
                elsewhere = "" if first.dataset is item.episode.dataset else f" of {first.dataset.name}"
                item.add("warning", f"it {words} episode {first.meta.index}{elsewhere}")
                return

    def _repeats_in_other_splits(self, dataset: Dataset, views: Sequence[str]) -> Iterator[Problem]:
        for split in dataset.reader.other_splits:
            # With a rate given, the warning that the format has none is not repeated.
            settings = dataset.settings.model_copy(update={"split": split, "fps": dataset.info.fps})
            episodes, repeated = Dataset(dataset.source, settings).episodes(), 0
            for episode in track(episodes, f"Comparing with {split}"):
                with suppress(EpisodeError):
                    repeated += episode.fingerprint(views) in self._first
            if repeated:
                yield Problem(
                    "warning",
                    f"{repeated} of the {len(episodes)} episodes in the split {split} are duplicates of "
                    "episodes in this one. Do not train on one split and calibrate on the other",
                    dataset.name,
                )


def _miscounts(dataset: Dataset) -> Iterator[Problem]:
    if isinstance(reader := dataset.reader, LeRobotReader):
        for name in reader.unreadable_lists:
            yield Problem("warning", f"{name} {UNREADABLE_LIST}", dataset.name, file=name)
        stated, listed = reader.declared.total_episodes, len(reader.ids)
        if stated not in (None, listed):
            message = f"meta/info.json counts {stated} episodes, but {listed} are listed. Only those are read"
            yield Problem("warning", message, dataset.name, file="meta/info.json")
