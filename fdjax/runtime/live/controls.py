"""Orders to a running robot from another terminal, as files. LeRobot's own strategies own the keyboard."""

import logging
import re
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from ..errors import UserError

_log = logging.getLogger("fdjax_runtime")
_FOLDER = "running"
_POLL_SECONDS = 0.05
_SILENT_SECONDS = 30.0


class Listener:
    """Each has a new folder, so that no order for another robot, or for an earlier run, frees its arm."""

    def __init__(
        self, records: Path, orders: Mapping[str, Callable[[], object]], robot: str = "robot"
    ) -> None:
        self.name = f"{_plain(robot)}-{uuid.uuid4().hex[:6]}"
        self._folder, self._orders = records / _FOLDER / self.name, orders
        self._folder.mkdir(parents=True)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fdjax controls", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1.0)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                self._folder.touch()
            for name, obey in self._orders.items():
                if (path := self._folder / name).exists():
                    try:
                        obey()
                    except Exception:  # The next order must still be heard.
                        _log.exception("fdjax could not obey the order to %s.", name)
                    path.unlink(missing_ok=True)


def order(records: Path, name: str, timeout: float = 3.0, robot: str | None = None) -> None:
    """Returns once the robot has taken it. `robot` is its name or its id, which several running ones need."""
    running = [
        folder
        for folder in sorted((records / _FOLDER).glob("*"))
        if time.time() - folder.stat().st_mtime < _SILENT_SECONDS
    ]
    named = [each for each in running if robot is None or _plain(robot) in (each.name, each.name[:-7])]
    if len(named) > 1 or (running and not named):
        names = ", ".join(each.name for each in running)
        raise UserError(f"These robots run with {records}: {names}. Name one with --robot.")
    for path in (folder / name for folder in named):
        deadline = time.monotonic() + timeout
        try:
            path.touch()
            while path.exists() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if not path.exists():
                return
        finally:
            path.unlink(missing_ok=True)
    raise UserError(f"No guarded robot is running with {records}. Give the bundle that it was started with.")


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name)
