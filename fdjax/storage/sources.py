"""Where a dataset's files come from: a folder, a hub repository or a bucket."""

import os
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fdjax.errors import UserError
from fdjax.storage.bucket import BucketFolder, in_bucket
from fdjax.storage.files import StorageError
from fdjax.storage.snapshots import BucketSnapshot, HubSnapshot, NotOnHub, Snapshot, Stamp

_HUB_ID = re.compile(
    r"(?P<scheme>hf:/+(?:datasets/)?)?(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[^/]+))?(?P<folder>/.*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Source(ABC):
    """A folder to read from. Its files are named from there, with `/`. Only `fetch` downloads."""

    name: str
    """Short, for records and reports."""
    shown: str
    """As the user wrote it, for messages."""

    def __str__(self) -> str:
        return self.shown

    @property
    @abstractmethod
    def location(self) -> str:
        """Opens it again, from any working folder."""

    @abstractmethod
    def fetch(self, relative: str) -> Path:
        """The file on this machine, beside its fetched neighbours. The path may lead nowhere."""

    @abstractmethod
    def stamp(self, relative: str) -> Stamp | None:
        """None if there is no such file."""

    @abstractmethod
    def entries(self, folder: str = "") -> tuple[Sequence[str], Sequence[str]]:
        """The names of the folders and of the files directly in `folder`, each sorted."""

    @abstractmethod
    def child(self, relative: str) -> Self:
        """A folder in it, whose name is `relative`."""

    def list(self, folder: str = "") -> Sequence[str]:
        """The files at any depth in `folder`, sorted, as `fetch` takes them."""
        folders, files = self.entries(folder)
        deeper = [file for name in folders for file in self.list(posixpath.join(folder, name))]
        return sorted([*(posixpath.join(folder, name) for name in files), *deeper])


@dataclass(frozen=True)
class Folder(Source):
    path: Path

    @property
    def location(self) -> str:
        return str(self.path.resolve())

    def fetch(self, relative: str) -> Path:
        return self.path / relative

    def stamp(self, relative: str) -> Stamp | None:
        try:
            status = (self.path / relative).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        # Copying tools set the modification time back. They cannot do that to the time of the change.
        version = f"{status.st_mtime_ns}-{status.st_ctime_ns}"
        return Stamp(status.st_size, version) if stat.S_ISREG(status.st_mode) else None

    def entries(self, folder: str = "") -> tuple[Sequence[str], Sequence[str]]:
        try:
            found = sorted((entry.name, entry.is_dir()) for entry in os.scandir(self.path / folder))
        except (FileNotFoundError, NotADirectoryError):
            return (), ()
        return [name for name, is_dir in found if is_dir], [name for name, is_dir in found if not is_dir]

    def child(self, relative: str) -> Self:
        return replace(
            self, name=relative, shown=posixpath.join(self.shown, relative), path=self.path / relative
        )


@dataclass(frozen=True)
class Remote(Source):
    url: str
    """Of the snapshot."""
    folder: str
    """In the snapshot."""
    snapshot: Snapshot = field(compare=False, repr=False)
    sorted_files: Sequence[str] = field(compare=False, repr=False)

    @property
    def location(self) -> str:
        return f"{self.url}/{self.folder}".rstrip("/")

    def fetch(self, relative: str) -> Path:
        return self.snapshot.fetch(self._name(relative))

    def stamp(self, relative: str) -> Stamp | None:
        return self.snapshot.files.get(self._name(relative))

    def entries(self, folder: str = "") -> tuple[Sequence[str], Sequence[str]]:
        parts = [name.partition("/") for name in self._under(self._name(folder))]
        return sorted({name for name, slash, _ in parts if slash}), [
            name for name, slash, _ in parts if not slash
        ]

    def child(self, relative: str) -> Self:
        return replace(
            self, name=relative, shown=posixpath.join(self.shown, relative), folder=self._name(relative)
        )

    def _name(self, relative: str) -> str:
        return posixpath.normpath(f"/{self.folder}/{relative}").strip("/")

    def _under(self, folder: str) -> Iterator[str]:
        prefix, files = folder and f"{folder}/", self.sorted_files
        for place in range(bisect_left(files, prefix), len(files)):
            if not files[place].startswith(prefix):
                return
            yield files[place].removeprefix(prefix)


def open_source(location: str | Path | Source) -> Source:
    """A folder, `gs://BUCKET/FOLDER`, `USER/DATASET[@REVISION]`, or `hf://USER/DATASET[@REVISION]/FOLDER`.

    Without `hf://`, text whose first part exists on this machine is a path, and is never sent to the hub.
    """
    if isinstance(location, Source):
        return location
    text, path = str(location), Path(location).expanduser()
    if in_bucket(text):
        folder = BucketFolder.at(text)
        return _remote(str(folder), str(folder), "", BucketSnapshot(folder))
    if path.is_dir():
        return Folder(path.resolve().name, text, path)
    match = _HUB_ID.fullmatch(text.rstrip("/"))
    bare_id = match and isinstance(location, str) and not match["folder"]
    if match and (match["scheme"] or (bare_id and not Path(path.parts[0]).exists())):
        return _on_hub(text, match)
    if "://" in text:
        raise UserError(
            f"Cannot read {text}. Give a folder, a hub id such as user/dataset, or gs://BUCKET/FOLDER."
        )
    problem = "it is a file" if path.exists() else "there is no such folder"
    hint = f" For the hub's dataset of that name, write hf://{text}." if bare_id and not path.exists() else ""
    raise UserError(f"{text} is not a dataset: {problem}. Check the path.{hint}")


def _on_hub(text: str, match: re.Match[str]) -> Source:
    repository, revision = match["repository"], match["revision"]
    if (
        not (match["scheme"] or revision)
        and ((recorded := _lerobot_home() / repository) / "meta/info.json").is_file()
    ):
        return Folder(repository, text, recorded)
    try:
        snapshot = HubSnapshot(repository, revision)
    except (NotOnHub, StorageError) as error:
        local = "" if match["scheme"] else "there is no such folder, and "
        why = (
            error
            if isinstance(error, NotOnHub)
            else f"the hub cannot be asked for it. {str(error).rstrip('.')}"
        )
        raise UserError(f"Cannot open {text}: {local}{why}. Check the path or the name.") from None
    url = f"hf://{repository}@{revision}" if revision else f"hf://{repository}"
    source = _remote(text, url, (match["folder"] or "").strip("/"), snapshot)
    return replace(source, name=source.folder or repository)


def _lerobot_home() -> Path:
    """Where LeRobot records a dataset under its id."""
    from huggingface_hub import constants

    return Path(os.environ.get("HF_LEROBOT_HOME") or Path(constants.HF_HOME, "lerobot")).expanduser()


def _remote(shown: str, url: str, folder: str, snapshot: Snapshot) -> Remote:
    source = Remote(posixpath.basename(url), shown, url, folder, snapshot, sorted(snapshot.files))
    if not any(source.entries()):
        raise UserError(f"{shown} is not a dataset: there are no files in it. Check the path.")
    return source
