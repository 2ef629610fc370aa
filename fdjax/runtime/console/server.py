"""The live page's server. It listens on loopback, and obeys only the page at its own secret address."""

from __future__ import annotations

import base64
import hashlib
import json
import secrets
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ..errors import UserError

_HOSTS = ("127.0.0.1", "localhost")


class PageServer(ThreadingHTTPServer):
    def __init__(
        self, port: int, state: Callable[[], object], orders: Mapping[str, Callable[[], None]]
    ) -> None:
        try:
            super().__init__((_HOSTS[0], port), _Handler)
        except (OSError, OverflowError) as error:
            raise UserError(
                f"The page cannot use port {port} ({error}). Give another, or 0 for any."
            ) from None
        self.state, self.orders, self.secret = state, orders, secrets.token_urlsafe(16)
        self.url = f"http://{_HOSTS[0]}:{self.server_port}/{self.secret}/"
        html, style, script = (
            Path(__file__).with_name(f"page.{kind}").read_text(encoding="utf-8")
            for kind in ("html", "css", "js")
        )
        self.page = html.replace("STYLE", style).replace("SCRIPT", script).encode()
        self.policy = (
            f"default-src 'none'; style-src {allowed(style)}; script-src {allowed(script)}; "
            "connect-src 'self'; frame-ancestors 'none'"
        )
        threading.Thread(target=self.serve_forever, args=(0.1,), name="fdjax page", daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 5

    def do_GET(self) -> None:
        match self._route():
            case "":
                self._reply(HTTPStatus.OK, self.server.page, "text/html; charset=utf-8")
            case "state":
                self._reply(HTTPStatus.OK, json.dumps(self.server.state()).encode(), "application/json")
            case _:
                self._reply(HTTPStatus.NOT_FOUND, b"Open the address that the robot printed.")

    def do_POST(self) -> None:
        order = self.server.orders.get(self._route() or "")
        if order is None or self.headers["Origin"] != f"http://{self.headers['Host']}":
            self._reply(HTTPStatus.FORBIDDEN, b"Only the robot's own page may give orders.")
        else:
            order()
            self._reply(HTTPStatus.OK, b"")

    def log_message(self, *_: object) -> None:
        """The terminal is for alarms."""

    def _route(self) -> str | None:
        """What follows the secret. Another site's name for this machine gets nothing, and a tunnel does."""
        secret, _, rest = self.path.removeprefix("/").partition("/")
        local = (self.headers["Host"] or "").partition(":")[0] in _HOSTS
        return (
            rest if local and secrets.compare_digest(secret.encode(), self.server.secret.encode()) else None
        )

    def _reply(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": self.server.policy,
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def allowed(source: str) -> str:
    """How a Content-Security-Policy names one inline script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
