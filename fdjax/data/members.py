"""Finding the datasets in a collection: a folder of them, such as `<user>/<dataset>/`."""

import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset, DatasetLike, own_settings, source_of
from fdjax.data.formats.choice import is_dataset
from fdjax.storage.sources import Source

_MAX_DEPTH = 4


class Member(NamedTuple):
    source: Source
    named: bool
    """Whether the user named this very dataset. A fault in it is then an error, not a reason to go on."""
    stray: bool = False
    """A folder of a collection that holds nothing like a dataset."""
    own: Mapping[str, object] = {}
    """The settings that the user opened it with."""

    def open(self, settings: DataSettings, joints: bool = True) -> Dataset:
        return Dataset(self.source, settings, joints, self.own)


def find_members(locations: Iterable[DatasetLike | Source], reader: str = "auto") -> list[Member]:
    """Each location that is a dataset, and what is in those that are collections. Their names differ.

    `reader` is the setting `data.reader`.
    """
    members: dict[Hashable, Member] = {}
    for location in locations:
        source = source_of(location)
        alone = isinstance(location, Dataset) or is_dataset(source, reader)
        inside = [] if alone else list(_search(source, "", _MAX_DEPTH, reader))
        is_collection = any(is_dataset(member.source, reader) for member in inside)
        for member in inside if is_collection else [Member(source, named=True, own=own_settings(location))]:
            members.setdefault((member.source.location or id(source), frozenset(member.own.items())), member)
    found = list(members.values())
    names = _distinct_names([member.source for member in found])
    return [
        member._replace(source=replace(member.source, name=name))
        for member, name in zip(found, names, strict=True)
    ]


def _distinct_names(sources: Sequence[Source]) -> list[str]:
    """Namesakes go by the part of their locations that differs, and where none does by a number."""
    namesakes: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        namesakes[source.name] |= {source.location} - {""}
    names: dict[str, None] = {}
    for source in sources:
        name, places = source.name, namesakes[source.name]
        if source.location and len(places) > 1:
            name = source.location[posixpath.commonprefix(list(places)).rfind("/") + 1 :]
        numbered = (f"{name}-{number}" if number > 1 else name for number in count(1))
        names[next(candidate for candidate in numbered if candidate not in names)] = None
    return list(names)


def _search(root: Source, folder: str, depth: int, reader: str) -> Iterator[Member]:
    """Accounts for every folder in `folder`, apart from hidden ones."""
    for name in root.entries(folder)[0]:
        if name.startswith("."):
            continue
        path = posixpath.join(folder, name)
        source = root.child(path)
        try:
            if is_dataset(source, reader):
                yield Member(source, named=False)
                continue
            inside = list(_search(root, path, depth - 1, reader)) if depth > 1 else []
            damaged = bool({"meta", "data", "videos"} & set(source.entries()[0]))
        except PermissionError:
            inside, damaged = [], True
        if all(member.stray for member in inside):
            yield Member(source, named=False, stray=not damaged)
        else:
            yield from inside
