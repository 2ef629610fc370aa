"""Remote folders to read from: listed once, and downloaded a file at a time."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from fdjax.errors import UserError
from fdjax.storage.bucket import BucketFolder
from fdjax.storage.cache_folder import DOWNLOADS, enter_cache, use
from fdjax.storage.files import StorageError, digest, is_plain, read_json, room_for, write_text

_log = logging.getLogger(__name__)

_HUB_TIMEOUT_SECONDS = 20
_VERSION_TAGS = ("v3.0", "v2.1", "v2.0")
"""LeRobot reads a dataset at its format's tag, which main may have moved on from."""
_TRIES, _LONGEST_WAIT_SECONDS = 6, 300

Answer = TypeVar("Answer")

# Threads that read episodes from one file must not each download it.
_fetching: dict[Path, threading.Lock] = {}


class Stamp(NamedTuple):
    size: int
    version: str
    """Changes when the file does. Different files may share one."""


class Snapshot(Protocol):
    files: dict[str, Stamp]

    def fetch(self, name: str) -> Path:
        """Where the file is on this machine, beside its neighbours. Nothing is there if `files` lacks it."""


class BucketSnapshot:
    """Downloads go to fdjax's cache, each with a file that says which generation it is."""

    def __init__(self, folder: BucketFolder) -> None:
        self._folder = folder
        self._root = enter_cache() / DOWNLOADS / digest(folder.bucket) / folder.prefix
        self.files = {name: Stamp(blob.size, str(blob.generation)) for name, blob in folder.files().items()}

    def fetch(self, name: str) -> Path:
        if name not in self.files:
            return self._root / ".absent" / name
        path, stamp = self._root / name, self.files[name]
        note = path.with_name(f".{path.name}.generation")
        with _fetching.setdefault(path, threading.Lock()):
            if not (use(path) and use(note) and Stamp(path.stat().st_size, note.read_text()) == stamp):
                self._folder.download(name, path, int(stamp.version))
                write_text(note, stamp.version)
        return path


class NotOnHub(UserError):
    """The message is a clause that says why."""


class HubSnapshot:
    """One commit of a dataset repository. Downloads go to the hub's own cache, which other programs share."""

    def __init__(self, repository: str, revision: str | None) -> None:
        from huggingface_hub import constants

        self._repository = repository
        path = enter_cache() / DOWNLOADS / digest(constants.ENDPOINT, repository, revision) / "listing.json"
        self._commit: str
        self._commit, listed = read_json(path) if use(path) else ("", {})
        try:
            with self._explained():
                if fresh := _patiently(lambda: self._listing(revision)):
                    self._commit, listed = fresh
                    write_text(path, json.dumps(fresh))
        except StorageError:
            if not self._commit:
                raise
            _log.warning("The hub cannot be reached, so %s is taken as it was last seen.", repository)
        self.files = {name: Stamp(*stamp) for name, stamp in listed.items() if is_plain(name)}
        self._root = Path(constants.HF_HUB_CACHE, f"datasets--{repository.replace('/', '--')}", "snapshots")

    def fetch(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import disable_progress_bars

        path = self._root / self._commit / name
        if name in self.files and not path.exists():
            disable_progress_bars()  # One for each of a thousand files would bury the command's own.
            with self._explained(name), room_for(path):
                _patiently(
                    lambda: hf_hub_download(
                        self._repository, name, repo_type="dataset", revision=self._commit
                    )
                )
        return path

    def _listing(self, revision: str | None) -> tuple[str, dict[str, Stamp]] | None:
        """The newest commit and its files; None if that is the one already known."""
        from huggingface_hub import HfApi, errors
        from huggingface_hub.hf_api import RepoFile

        hub = HfApi()

        def commit_of(name: str | None) -> str | None:
            return hub.dataset_info(
                self._repository, revision=name, expand=["sha"], timeout=_HUB_TIMEOUT_SECONDS
            ).sha

        try:
            for tag in () if revision else _VERSION_TAGS:
                with suppress(errors.RevisionNotFoundError):
                    commit = commit_of(tag)
                    break
            else:
                commit = commit_of(revision)
        except errors.GatedRepoError:
            raise
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise NotOnHub(
                "the hub has no such dataset, or it is private and needs `hf auth login`"
            ) from None
        except errors.RevisionNotFoundError:
            raise NotOnHub("the hub's dataset has no such branch, tag or commit") from None
        if commit is None or commit == self._commit:
            return None
        tree = hub.list_repo_tree(self._repository, recursive=True, revision=commit, repo_type="dataset")
        return commit, {
            item.path: Stamp(item.size, item.blob_id) for item in tree if isinstance(item, RepoFile)
        }

    @contextmanager
    def _explained(self, name: str = "") -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError:
            raise StorageError(
                f"{self._repository} is gated. Accept its terms on the hub, and log in with `hf auth login`."
            ) from None
        except (OSError, errors.HTTPError) as error:
            raise StorageError(
                f"Cannot fetch {name or 'the file list'} of {self._repository} from the hub ({error})."
            ) from None


def _patiently(request: Callable[[], Answer]) -> Answer:
    """The hub limits its rate, and a collection takes thousands of requests."""
    from huggingface_hub import errors

    for attempt in range(_TRIES - 1):
        try:
            return request()
        except (OSError, errors.HTTPError) as error:
            # A download reports the refusal as the cause of another error.
            responses = (getattr(each, "response", None) for each in (error, error.__cause__))
            refusal = next((each for each in responses if each is not None and each.status_code == 429), None)
            if refusal is None:
                raise
        asked = refusal.headers.get("Retry-After", "")
        seconds = min(int(asked) if asked.isdecimal() else 4**attempt, _LONGEST_WAIT_SECONDS)
        _log.warning("The hub limits the rate of requests. Trying again in %d s.", seconds)
        time.sleep(seconds)
    return request()
