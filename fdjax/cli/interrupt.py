"""Ctrl-C, which always ends the command, and cleanly."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

STATUS = 130
MESSAGE = "fdjax: interrupted. The same command takes up the work again."

_CLEAN_UP_SECONDS = 15.0
_AGAIN_SECONDS = 0.05


def run_interruptibly(command: Callable[[], int]) -> NoReturn:
    """Be the whole process. Every file is written whole or not at all, so it may end at any moment."""
    asked = threading.Event()

    def interrupt(*_: object) -> None:
        if not asked.is_set():
            asked.set()
            # A library may catch the exception, or wait for a thread that has much left to do.
            _later(_CLEAN_UP_SECONDS, lambda: _end(MESSAGE))
        raise KeyboardInterrupt

    def unraisable(report: Any) -> None:
        """Python drops what is raised in a finaliser, or in the garbage collector's callback that JAX has."""
        if report.exc_type is KeyboardInterrupt:
            _later(_AGAIN_SECONDS, _thread.interrupt_main)
        else:
            sys.__unraisablehook__(report)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = unraisable
    try:
        status = command()
    except BaseException:
        # An import that is interrupted can turn the exception into another.
        if not asked.is_set():
            raise
        _end(MESSAGE)
    if status == STATUS:
        _end()
    sys.exit(status)


def _later(seconds: float, action: Callable[[], object]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()


def _end(message: str = "") -> NoReturn:
    """Without the interpreter's teardown, which crashes under threads that still decode or compile."""
    if message:
        print(message, file=sys.stderr)
    sys.stdout.flush()
    os._exit(STATUS)
