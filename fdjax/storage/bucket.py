"""A folder in Google Cloud Storage.

Through Google's client, because obstore (0.12) has no conditional delete, which releasing a lock needs. It
also checks no checksums on Google's buckets, and lists files without their generations.
"""

import os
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

Guard = Callable[[], None]
"""Called before each request, be it a first try, a retry or a part of a large file. It raises to stop it."""

_TRANSFERS = 8


class Blob(NamedTuple):
    size: int
    generation: int
    """Changes with every write."""
    written: float
    holder: str
    """Of a lock that `find` or `write_empty` returned; otherwise empty."""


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

    def find(self, name: str, guard: Guard | None = None, patience: float | None = None) -> Blob | None:
        with self._explained():
            blob = _client().bucket(self.bucket).get_blob(self.prefix + name, **_sending(guard, patience))
        return None if blob is None else _described(blob)

    def download(self, name: str, path: Path, generation: int | None = None) -> None:
        with self._explained(name), atomic(path) as partial, partial.open("wb") as file:
            self._blob(name).download_to_file(file, if_generation_match=generation)

    def upload(self, name: str, path: Path, guard: Guard | None = None) -> Blob:
        blob = self._blob(name)
        with self._explained():
            blob.upload_from_filename(str(path), content_type="application/octet-stream", **_sending(guard))
        return _described(blob)

    def write_empty(
        self, name: str, generation: int, holder: str = "", patience: float | None = None
    ) -> Blob | None:
        """None, and no write, if the file's generation is not `generation`, which is 0 for no file."""
        from google.api_core.exceptions import PreconditionFailed

        blob = self._blob(name)
        if holder:
            blob.metadata = {"holder": holder}
        with self._explained(), suppress(PreconditionFailed):
            blob.upload_from_string(b"", if_generation_match=generation, **_sending(patience=patience))
            return _described(blob)
        return None

    def delete(
        self, name: str, generation: int, guard: Guard | None = None, patience: float | None = None
    ) -> None:
        from google.api_core.exceptions import NotFound, PreconditionFailed

        with self._explained(), suppress(NotFound, PreconditionFailed):
            self._blob(name).delete(if_generation_match=generation, **_sending(guard, patience))

    def delete_all(self, files: Mapping[str, Blob], guard: Guard | None = None) -> None:
        """Those that have not been written again."""
        list(in_parallel(lambda name: self.delete(name, files[name].generation, guard), files))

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
    return Blob(blob.size, blob.generation, blob.updated.timestamp(), (blob.metadata or {}).get("holder", ""))


@dataclass(frozen=True)
class _GuardedRetry:
    """The client hands each request to its retry policy, which makes that the place to stop one."""

    policy: Any
    guard: Guard

    def __call__(self, request: Callable[[], Result]) -> Callable[[], Result]:
        def guarded() -> Result:
            self.guard()
            return request()

        return self.policy(guarded)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.policy, name)


def _sending(guard: Guard | None = None, patience: float | None = None) -> dict[str, Any]:
    """The client's options for one call. `patience`, in seconds, limits each try and the retrying."""
    from google.cloud.storage.retry import DEFAULT_RETRY

    policy = DEFAULT_RETRY.with_timeout(patience) if patience else DEFAULT_RETRY
    options = {"retry": _GuardedRetry(policy, guard) if guard else policy}
    return options | {"timeout": patience} if patience else options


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
