"""A folder in Google Cloud Storage.

Through Google's client, because obstore (0.12) has no conditional delete, which releasing a lock needs. It
also checks no checksums on Google's buckets, and lists files without their generations.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fdjax.errors import UserError
from fdjax.storage.files import StorageError, atomic, is_plain

Item = TypeVar("Item")
Result = TypeVar("Result")

LEASE_SECONDS = 60.0
"""How long a hold outlasts a process that was killed."""

_TRANSFERS = 8


class Blob(NamedTuple):
    size: int
    generation: int
    """Changes with every write."""
    written: float

    @property
    def lapsed(self) -> bool:
        """Of a hold: its process has stopped renewing it."""
        return time.time() - self.written > LEASE_SECONDS


def in_bucket(location: str | Path) -> bool:
    """`Path` turns gs:// into gs:/, which means the same."""
    return str(location).startswith("gs:/")


def local_output(out: str | Path) -> Path:
    """For results that only go to this machine. gs://... would otherwise become a folder named `gs:`."""
    if in_bucket(out):
        raise UserError(
            "Only a run can be written to gs://. Give --out a local path, and copy it from there."
        )
    return Path(out)


def in_parallel(transfer: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, for work that waits on the network."""
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        yield from pool.map(transfer, items)


@dataclass(frozen=True)
class BucketFolder:
    """Files are named from the folder, with `/`. Each write is atomic."""

    bucket: str
    prefix: str
    """Empty, or ends in `/`."""

    @classmethod
    def at(cls, location: str | Path) -> "BucketFolder":
        parts = [part for part in str(location).removeprefix("gs:").split("/") if part]
        if not is_plain("/".join(parts)) or not (parts[0][0] + parts[0][-1]).isalnum():
            raise UserError(f"{location} is not a folder in a bucket. Write gs://BUCKET/FOLDER.")
        return cls(parts[0], "".join(f"{part}/" for part in parts[1:]))

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.prefix}".rstrip("/")

    def files(self, under: str = "") -> dict[str, Blob]:
        """At any depth."""
        with self._explained():
            blobs = _client().list_blobs(
                self.bucket,
                prefix=self.prefix + under,
                fields="items(name,size,generation,updated),nextPageToken",
            )
            found = {blob.name.removeprefix(self.prefix): _described(blob) for blob in blobs}
        return {name: blob for name, blob in found.items() if is_plain(name)}

    def find(self, name: str) -> Blob | None:
        with self._explained():
            blob = _client().bucket(self.bucket).get_blob(self.prefix + name)
        return None if blob is None else _described(blob)

    def download(self, name: str, path: Path, generation: int | None = None) -> None:
        with self._explained(name), atomic(path) as partial, partial.open("wb") as file:
            self._blob(name).download_to_file(file, if_generation_match=generation)

    def upload(self, name: str, path: Path) -> Blob:
        blob = self._blob(name)
        with self._explained():
            blob.upload_from_filename(str(path), content_type="application/octet-stream")
        return _described(blob)

    def create(self, name: str) -> None:
        """An empty file, unless there is one."""
        self._rewrite(name, 0)

    def delete(self, name: str, generation: int) -> None:
        from google.api_core.exceptions import NotFound, PreconditionFailed

        with self._explained(), suppress(NotFound, PreconditionFailed):
            self._blob(name).delete(if_generation_match=generation)

    def delete_all(self, files: Mapping[str, Blob]) -> None:
        """Those that have not been written again."""
        list(in_parallel(lambda name: self.delete(name, files[name].generation), files))

    @contextmanager
    def held(self, name: str) -> Iterator[bool]:
        """Try for a lock, without waiting: an empty file, which a thread renews until the block ends."""
        generation = self._rewrite(name, 0)
        if generation is None and (other := self.find(name)) and other.lapsed:
            generation = self._rewrite(name, other.generation)
        if generation is None:
            yield False
            return
        done = threading.Event()

        def renew() -> None:
            nonlocal generation
            while generation is not None and not done.wait(LEASE_SECONDS / 4):
                with suppress(StorageError):
                    generation = self._rewrite(name, generation)

        thread = threading.Thread(target=renew, daemon=True)
        thread.start()
        try:
            yield True
        finally:
            done.set()
            thread.join()
            if generation is not None:
                with suppress(StorageError):
                    self.delete(name, generation)

    def _rewrite(self, name: str, generation: int) -> int | None:
        """The new generation; None if the file's is not `generation`, which is 0 for no file."""
        from google.api_core.exceptions import PreconditionFailed

        blob = self._blob(name)
        with self._explained(), suppress(PreconditionFailed):
            blob.upload_from_string(b"", if_generation_match=generation)
        return blob.generation

    def _blob(self, name: str) -> Any:
        return _client().bucket(self.bucket).blob(self.prefix + name)

    @contextmanager
    def _explained(self, reading: str = "") -> Iterator[None]:
        from google.api_core import exceptions as api
        from google.auth.exceptions import GoogleAuthError
        from google.cloud.storage.exceptions import DataCorruption
        from requests import RequestException

        try:
            yield
        except (api.NotFound, api.PreconditionFailed):
            raise StorageError(
                f"{self}/{reading} was changed or deleted while this command ran. Run it again."
                if reading
                else f"Cannot open {self}: there is no bucket {self.bucket}. Check the name."
            ) from None
        except (api.Unauthorized, api.Forbidden, GoogleAuthError):
            raise StorageError(
                f"Access to {self} was refused. Log in with `gcloud auth application-default login`, or give "
                "this machine's service account the role Storage Object User on the bucket."
            ) from None
        except (api.GoogleAPIError, RequestException, DataCorruption) as error:
            raise StorageError(
                f"Cannot reach {self} ({error}). Check the network, and run the same command again."
            ) from None


def _described(blob: Any) -> Blob:
    return Blob(blob.size, blob.generation, blob.updated.timestamp())


def _client() -> Any:
    return _connect(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"))


@cache
def _connect(process: int, emulator: str | None) -> Any:
    """One for each process, since a forked one must not share connections. The import is slow."""
    from google.auth.exceptions import DefaultCredentialsError
    from google.cloud.storage import Client

    if not emulator:
        with suppress(DefaultCredentialsError):
            return Client(project=None)
    return Client.create_anonymous_client()
