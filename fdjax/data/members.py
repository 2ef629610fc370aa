"""Finding the datasets in a collection: a folder of them, such as `<user>/<dataset>/`."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fdjax.data.formats.lerobot_metadata import INFO
from fdjax.storage.sources import Source, open_source

_MAX_DEPTH = 4


class Member(NamedTuple):
    source: Source
    named: bool
    """Whether the user named this very dataset. A fault in it is then an error, not a reason to go on."""
    stray: bool = False
    """A folder of a collection that holds nothing like a dataset."""


def find_members(locations: Iterable[str | Path | Source]) -> list[Member]:
    """Each location that is a dataset, and what is in those that are collections. Their names differ."""
    members: dict[str, Member] = {}
    for source in map(open_source, locations):
        inside = [] if source.stamp(INFO) else list(_search(source, "", _MAX_DEPTH))
        is_collection = any(member.source.stamp(INFO) for member in inside)
        for member in inside if is_collection else [Member(source, named=True)]:
            members.setdefault(member.source.location, member)
    namesakes: dict[str, list[str]] = defaultdict(list)
    for location, member in members.items():
        namesakes[member.source.name].append(location)
    for places in (places for places in namesakes.values() if len(places) > 1):
        shared = posixpath.commonprefix(places).rfind("/") + 1
        for place in places:
            members[place] = members[place]._replace(
                source=replace(members[place].source, name=place[shared:])
            )
    return list(members.values())


def _search(root: Source, folder: str, depth: int) -> Iterator[Member]:
    """Accounts for every folder in `folder`, apart from hidden ones."""
    for name in root.entries(folder)[0]:
        if name.startswith("."):
            continue
        path = posixpath.join(folder, name)
        source = root.child(path)
        try:
            if source.stamp(INFO):
                yield Member(source, named=False)
                continue
            inside = list(_search(root, path, depth - 1)) if depth > 1 else []
            damaged = bool({"meta", "data", "videos"} & set(source.entries()[0]))
        except PermissionError:
            inside, damaged = [], True
        if all(member.stray for member in inside):
            yield Member(source, named=False, stray=not damaged)
        else:
            yield from inside
