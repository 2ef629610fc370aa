"""What a person can tell a guard."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ..live.journal import log

if TYPE_CHECKING:
    from ..live.guard import Guard

STOP_KEY = " "


class Order(NamedTuple):
    key: str
    title: str
    act: Callable[[], object]

    def obey(self) -> None:
        try:
            self.act()
        except Exception:  # The next order must still be heard.
            log.exception("fdjax could not obey %r.", self.title)


def orders_of(guard: Guard) -> dict[str, Order]:
    monitor = guard.monitor
    return {
        "hold": Order(STOP_KEY, "Stop", guard.hold),
        "release": Order("g", "Release", guard.release),
        "retry": Order("r", "Retry", guard.retry),
        "false_alarm": Order("x", "False alarm", guard.dismiss),
        "true_alarm": Order("t", "True alarm", partial(monitor.mark_alarm, false=False)),
        "success": Order("s", "Success", partial(monitor.mark, True)),
        "failure": Order("f", "Failure", partial(monitor.mark, False)),
    }
