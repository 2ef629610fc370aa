"""Google Cloud Storage and the Hugging Face hub, as far as fdjax uses them, on loopback.

With STORAGE_EMULATOR_HOST set the client is anonymous, so it looks for no credentials and no metadata server.
Subprocesses inherit the environment that leads to either stand-in.
"""

import base64
import hashlib
import itertools
import json
import re
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c
from huggingface_hub import constants

from fdjax.storage.shared_cache import leave_buckets

BUCKET = "lab"
_PAGE = 100


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, content, headers = self.server.service.answer(
                self.command, unquote(url.path), dict(parse_qsl(url.query)), body
            )
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def _serving(service):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.service, server.lock = service, threading.Lock()
        service.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


def _files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


class Stored(NamedTuple):
    content: bytes
    generation: int
    written: float
    metadata: dict | None


class Bucket:
    """gs://lab. `downloads` and `uploads` list names in order; `refuse(method, name)` gives a 403.

    `fail(method, name)` gives a 503, which the client retries. `garble` gives one after doing the work.
    """

    def __init__(self):
        self.objects, self.downloads, self.uploads, self.requests = {}, [], [], 0
        self.refuse = self.fail = self.garble = lambda method, name: False
        self._generations = itertools.count(time.time_ns() // 1000)

    def put(self, name, content, age=0, metadata=None):
        self.objects[name] = Stored(content, next(self._generations), time.time() - age, metadata)

    def put_folder(self, prefix, folder):
        for name, content in _files(folder).items():
            self.put(f"{prefix}/{name}", content)
        return f"gs://{BUCKET}/{prefix}"

    def answer(self, method, path, query, body):
        self.requests += 1
        bucket, objects, name = re.fullmatch(r".*?/storage/v1/b/([^/]+)(/o)?/?(.*)", path).groups()
        if bucket != BUCKET:
            return self._error(404)
        if not objects:
            return 200, {"name": bucket}, {}
        if method == "POST" and query["uploadType"] == "resumable":
            return 200, {}, {"Location": f"{self.url}{path}/{json.loads(body)['name']}"}
        metadata = None
        if method == "POST":
            _, described, content, _ = body.split(body[: body.index(b"\r\n")])
            described = json.loads(described.partition(b"\r\n\r\n")[2])
            name, metadata = described["name"], described.get("metadata")
            body = content.partition(b"\r\n\r\n")[2].removesuffix(b"\r\n")
        if self.refuse(method, name):
            return self._error(403)
        if self.fail(method, name):
            return self._error(503)
        answer = self._object(method, name, query, body, metadata) if name else self._listing(query)
        return self._error(503) if self.garble(method, name) else answer

    def _object(self, method, name, query, body, metadata):
        stored = self.objects.get(name)
        if stored is None and method in ("GET", "DELETE"):
            return self._error(404)
        generation = stored.generation if stored else 0
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return self._error(412)
        if method == "DELETE":
            del self.objects[name]
            return 204, b"", {}
        if method != "GET":
            self.put(name, body, metadata=metadata)
            self.uploads.append(name)
        described = self._described(name)
        if query.get("alt") != "media":
            return 200, described, {}
        self.downloads.append(name)
        return 200, stored.content, {"x-goog-hash": f"crc32c={described['crc32c']}"}

    def _listing(self, query):
        names = sorted(
            name
            for name in self.objects
            if name.startswith(query.get("prefix", "")) and name > query.get("pageToken", "")
        )
        more = {"nextPageToken": names[_PAGE - 1]} if len(names) > _PAGE else {}
        return 200, {"items": [self._described(name) for name in names[:_PAGE]], **more}, {}

    def _described(self, name):
        content, generation, written, metadata = self.objects[name]
        return {
            "name": name,
            "size": str(len(content)),
            "generation": str(generation),
            "updated": datetime.fromtimestamp(written, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "crc32c": base64.b64encode(google_crc32c.Checksum(content).digest()).decode(),
            **({"metadata": metadata} if metadata else {}),
        }

    def _error(self, status):
        return status, {"error": {"code": status, "message": "refused by the stand-in"}}, {}


class Hub:
    """Dataset repositories, each with main and its tags. `downloads` lists file names in order."""

    def __init__(self):
        self.repositories, self.downloads, self.requests = {}, [], 0
        self.tags, self.refusals = {}, 0

    def put_folder(self, repository, folder, tag=None):
        (self.tags if tag else self.repositories)[(repository, tag) if tag else repository] = _files(folder)
        return repository

    def answer(self, method, path, query, body):
        self.requests += 1
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", path)
        if not match or match[1] not in self.repositories:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        repository, action, revision, name = match.groups()
        if self.refusals:
            self.refusals -= 1
            return 429, {}, {"Retry-After": "0"}
        tagged = [((tag,), files) for (owner, tag), files in self.tags.items() if owner == repository]
        for names, files in [((None, "main"), self.repositories[repository]), *tagged]:
            ids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
            commit = hashlib.sha1(json.dumps(ids, sort_keys=True).encode()).hexdigest()
            if revision in (*names, commit):
                break
        else:
            return 404, {}, {"X-Error-Code": "RevisionNotFound"}
        if action == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": ids[name]} for name in files
            ]
            start = int(query.get("cursor", 0))
            more = {"Link": f'<{self.url}{path}?cursor={start + _PAGE}>; rel="next"'}
            return 200, tree[start : start + _PAGE], more if len(tree) > start + _PAGE else {}
        if action != "resolve":
            return 200, {"id": repository, "sha": commit}, {}
        if name not in files:
            return 404, {}, {"X-Error-Code": "EntryNotFound"}
        if method == "GET":
            self.downloads.append(name)
        return 200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{ids[name]}"'}


@contextmanager
def bucket(monkeypatch):
    with _serving(Bucket()) as service:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", service.url)
        try:
            yield service
        finally:
            leave_buckets()


@contextmanager
def hub(monkeypatch, home):
    """`home` takes the place of the hub's folder in the user's cache."""
    with _serving(Hub()) as service:
        variables = {"ENDPOINT": service.url, "HOME": home, "HUB_CACHE": home / "hub", "HUB_OFFLINE": 0}
        for name, value in (
            variables | {"HUB_DISABLE_TELEMETRY": 1, "HUB_DISABLE_IMPLICIT_TOKEN": 1}
        ).items():
            monkeypatch.setenv(f"HF_{name}", str(value))
        monkeypatch.setenv("HF_LEROBOT_HOME", str(home / "lerobot"))
        # The library read those variables when it was imported.
        for name, value in {
            "ENDPOINT": service.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": service.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield service
