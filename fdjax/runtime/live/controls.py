"""Orders to a running robot from another terminal, as files. LeRobot's own strategies own the keyboard."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import UserError

_log = logging.getLogger("fdjax_runtime")
_POLL_SECONDS = 0.05


class Listener:
    def __init__(self, records: Path, orders: Mapping[str, Callable[[], object]]) -> None:
        self._orders = {_file(records, name): obey for name, obey in orders.items()}
        # An order from before this run must never release an arm.
        for path in self._orders:
            path.unlink(missing_ok=True)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fdjax controls", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1.0)

    def _run(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            for path, obey in self._orders.items():
                if path.exists():
                    try:
                        obey()
                    except Exception:  # The next order must still be heard.
                        _log.exception("fdjax could not obey %s.", path.name)
                    path.unlink(missing_ok=True)


def order(records: Path, name: str, timeout: float = 3.0) -> None:
    """Returns once the robot has taken it."""
    path, deadline = _file(records, name), time.monotonic() + timeout
    try:
        if records.is_dir():
            path.touch()
            while path.exists() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if not path.exists():
                return
    finally:
        path.unlink(missing_ok=True)
    raise UserError(f"No guarded robot is running with {records}. Give the bundle that it was started with.")


def _file(records: Path, name: str) -> Path:
    return records / f"{name}.order"
