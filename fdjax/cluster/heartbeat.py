"""When one host fails or vanishes, all end, and say why.

A thread does it, by ending the process: the main one may be inside a collective that will never finish.
"""

import itertools
import json
import os
import re
import sys
import threading
import time
import traceback
from typing import NoReturn

import jax
from jax.errors import JaxRuntimeError

from fdjax.cluster import kv_store
from fdjax.errors import UserError

# JAX aborts after 100 seconds of silence, so this must be less.
SILENCE_SECONDS = 60.0
_BEAT_SECONDS = 1.0
_FAREWELL_SECONDS = 5.0
_BROKEN_LINK = re.compile(r"Gloo|NCCL.*(remote|[Cc]onnection)|^UNAVAILABLE")


class Heartbeat:
    def __init__(self) -> None:
        self._index, self._count = jax.process_index(), jax.process_count()
        self._heard: dict[int, tuple[bytes | None, float]] = {}
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="heartbeat", daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._released.set()
        self._thread.join()

    def end_all(self, error: BaseException) -> NoReturn:
        """The first failure is the one that every host reports."""
        try:
            kv_store.claim("end", json.dumps(self._verdict(error)).encode())
            self._leave(kv_store.wait_for("end"))
        except JaxRuntimeError:
            end_process(_lost("the first host"), 1)

    def _verdict(self, error: BaseException) -> tuple[str, int]:
        if isinstance(error, UserError | OSError):
            return f"on host {self._index}: {error}", 2
        if isinstance(error, SystemExit | KeyboardInterrupt):
            status = error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 130
            return f"host {self._index} was told to stop. The same command takes up the work again.", status
        if _BROKEN_LINK.search(str(error)):
            return f"{_lost('another host')} Host {self._index} saw: {str(error).splitlines()[0]}", 1
        traceback.print_exception(error)
        return f"host {self._index} failed with {type(error).__name__}: {error}", 1

    def _watch(self) -> None:
        try:
            for beat in itertools.count():
                kv_store.post(f"beat/{self._index}", b"%d" % beat)
                if kv_store.kept_here() and (silent := self._silent()):
                    kv_store.claim(
                        "end", json.dumps((_lost(f"host {', '.join(map(str, silent))}"), 1)).encode()
                    )
                if verdict := kv_store.look("end", _BEAT_SECONDS):
                    self._leave(verdict)
                if self._released.is_set():
                    return
        except JaxRuntimeError:
            end_process(_lost("the first host"), 1)

    def _silent(self) -> list[int]:
        """By this host's clock alone."""
        beats, now = kv_store.under("beat"), time.monotonic()
        for host in range(self._count):
            if host not in self._heard or self._heard[host][0] != beats.get(str(host)):
                self._heard[host] = beats.get(str(host)), now
        return [host for host, (_, since) in self._heard.items() if now - since > SILENCE_SECONDS]

    def _leave(self, verdict: bytes) -> NoReturn:
        """The coordinator goes last, or JAX would abort the others before they have said why."""
        message, status = json.loads(verdict)
        with _last_words:
            print(f"fdjax: {message}", file=sys.stderr, flush=True)
            kv_store.post(f"left/{self._index}", b"left")
            deadline = time.monotonic() + _FAREWELL_SECONDS
            while kv_store.kept_here() and time.monotonic() < deadline:
                everyone = len(kv_store.under("left")) == self._count
                time.sleep(0.2)
                if everyone:
                    break
            os._exit(status)


_last_words = threading.Lock()


def end_process(message: str, status: int) -> NoReturn:
    with _last_words:
        print(f"fdjax: {message}", file=sys.stderr, flush=True)
        os._exit(status)


def _lost(who: str) -> str:
    return (
        f"lost {who}: it was killed, or the network failed. See its log, then run the same command on all "
        "hosts to take up the work again."
    )
