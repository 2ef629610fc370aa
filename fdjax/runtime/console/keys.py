"""Single keys from the terminal that the program runs in, and from no other window."""

import os
import select
import sys
import threading
from collections.abc import Callable

_POLL_SECONDS = 0.05


def has_terminal() -> bool:
    return os.name == "posix" and sys.stdin is not None and sys.stdin.isatty()


class Keys:
    def __init__(self, pressed: Callable[[str], object], urgent: str) -> None:
        """Of several characters that come at once, as from an arrow key or a paste, only `urgent` counts."""
        import termios
        import tty

        self._file, self._stopped = sys.stdin.fileno(), threading.Event()
        before = termios.tcgetattr(self._file)
        self._restore = lambda: termios.tcsetattr(self._file, termios.TCSAFLUSH, before)
        # This also drops what was typed earlier.
        tty.setcbreak(self._file)
        self._thread = threading.Thread(
            target=self._run, args=(pressed, urgent), name="fdjax keys", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1.0)
        self._restore()

    def _run(self, pressed: Callable[[str], object], urgent: str) -> None:
        while not self._stopped.is_set():
            if select.select([self._file], [], [], _POLL_SECONDS)[0]:
                if not (typed := os.read(self._file, 4096).decode(errors="replace")):
                    return
                pressed(urgent if urgent in typed else typed.lower())
