"""The keys and the page of one guard."""

from __future__ import annotations

import base64
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..live.inputs import read_frames
from ..verdict import Fault
from .keys import Keys, has_terminal
from .orders import STOP_KEY, Order, orders_of
from .server import PageServer

if TYPE_CHECKING:
    from ..live.guard import Guard

_SHOWN_SIDE = 320


class Console:
    """Both work in threads of their own. The page reads what the loop has left, and the loop never waits."""

    def __init__(
        self,
        guard: Guard,
        *,
        keys: bool = True,
        page: bool = True,
        port: int = 0,
        orders: Mapping[str, Order] | None = None,
    ) -> None:
        """Prints the keys and the page's address.

        Args:
            guard: The one to watch and command.
            keys: Whether to take single keys from the terminal, if there is one.
            page: Whether to serve the page.
            port: The page's, on loopback. 0 takes a free one.
            orders: Further ones, or others under the same names.
        """
        self._guard, self._orders = guard, orders_of(guard) | dict(orders or {})
        obeyed = {name: order.obey for name, order in self._orders.items()}
        self._server = PageServer(port, self._state, obeyed) if page else None
        self._keys = Keys(self._pressed, STOP_KEY) if keys and has_terminal() else None
        self.url = self._server.url if self._server else None
        """Whoever has it can command the arm."""
        if self._keys:
            listed = (
                f"{order.key.strip() or 'space'}: {order.title.lower()}" for order in self._orders.values()
            )
            print(f"fdjax keys. {'; '.join(listed)}.", file=sys.stderr)
            guard.release_hint = "press g to release, r to retry, or x if the alarm was false"
        elif keys:
            print("fdjax has no terminal, so no key stops the arm.", file=sys.stderr)
        if self.url:
            print(f"fdjax page: {self.url}", file=sys.stderr, flush=True)
            guard.release_hint = guard.release_hint if self._keys else "use the page"

    def close(self) -> None:
        for part in (self._keys, self._server):
            if part is not None:
                part.stop()
        self._keys = self._server = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pressed(self, key: str) -> None:
        for order in self._orders.values():
            if order.key == key:
                order.obey()

    def _state(self) -> dict[str, Any]:
        guard, monitor = self._guard, self._guard.monitor
        verdict, cause = guard.verdict, guard.cause
        return {
            "driver": guard.driver,
            "watching": guard.watching,
            "reason": (cause or verdict).reason,
            "rollout": monitor.rollout,
            "retries": guard.retries,
            "canRetry": guard.can_retry,
            "about": monitor.thresholds.sentence(guard.task),
            "said": monitor.last_mark,
            **{
                name: getattr(verdict, name)
                for name in ("score", "threshold", "channel", "time", "provisional")
            },
            "heat": None if verdict.heat is None else verdict.heat.round(2).tolist(),
            "views": self._views(),
            "orders": [
                {"name": name, "key": key, "title": title} for name, (key, title, _) in self._orders.items()
            ],
        }

    def _views(self) -> list[dict[str, Any] | None]:
        """A camera may be writing its buffer meanwhile, which can only tear the picture."""
        manifest = self._guard.monitor.manifest
        with suppress(Fault):
            frames = read_frames(self._guard.frames, manifest.camera_model)
            return [_view(*pair) for pair in zip(manifest.cameras, frames, strict=True)]
        return []


def _view(name: str, frame: np.ndarray) -> dict[str, Any] | None:
    if frame.dtype != np.uint8:
        return None
    stride = -(-max(frame.shape[:2]) // _SHOWN_SIDE)
    small = frame[::stride, ::stride]
    pixels = base64.b64encode(small.tobytes()).decode()
    return {"name": name, "height": small.shape[0], "width": small.shape[1], "pixels": pixels}
