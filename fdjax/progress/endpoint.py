"""A chat with a model behind an OpenAI-compatible endpoint. Nothing goes to any host but the one named."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from fdjax.errors import UserError

KEY_VARIABLE = "FDJAX_VLM_KEY"
"""Not OPENAI_API_KEY, which would then go to whatever host is named."""

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_REPLY_BYTES = 1_000_000
_SHOWN_LETTERS = 300


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Such as http://localhost:8000/v1."""
    model: str
    timeout: float

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            plain = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            plain = False
        if not plain or parts.username or parts.query or parts.fragment:
            raise UserError(
                f"--endpoint must be a plain address such as http://localhost:8000/v1. Put a key in "
                f"{KEY_VARIABLE}."
            )
        if _key() and parts.scheme == "http" and not self._local:
            raise UserError(f"{KEY_VARIABLE} would cross the network unencrypted. Use https, or unset it.")
        if not (_key().isascii() and _key().isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        if not 0 < self.timeout < 1e6:
            raise UserError(f"--timeout is {self.timeout}. Give a positive number of seconds.")

    def reply(self, messages: Sequence[Mapping[str, Any]], schema: Mapping[str, Any]) -> str:
        """The model's next message. A server may hold it to the JSON `schema`, but need not."""
        form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        body = self._post({"model": self.model, "messages": messages, "response_format": form})
        try:
            content = json.loads(body)["choices"][0]["message"]["content"] or ""
            return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{self.url} did not answer with a chat completion, but with {excerpt(body)}. Check that "
                "--endpoint is the base address of an OpenAI-compatible server."
            ) from None

    @property
    def _local(self) -> bool:
        return urlsplit(self.url).hostname in _LOOPBACK

    def _post(self, payload: Mapping[str, Any]) -> str:
        address = f"{self.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {_key()}"} if _key() else {}
        )
        opener = build_opener(_NoRedirects, ProxyHandler({} if self._local else None))
        try:
            with opener.open(
                Request(address, json.dumps(payload).encode(), headers), timeout=self.timeout
            ) as reply:
                body = reply.read(_MAX_REPLY_BYTES + 1)
        except HTTPError as error:
            with error:
                said = excerpt(error.read(_MAX_REPLY_BYTES).decode(errors="replace"))
            raise UserError(
                f"{address} answered with status {error.code}: {said}. Check --endpoint, --model and "
                f"{KEY_VARIABLE}."
            ) from None
        except (OSError, HTTPException, UnicodeError) as error:
            raise UserError(
                f"No answer from {address} ({getattr(error, 'reason', error)}). Check that the server runs, "
                "or raise --timeout."
            ) from None
        if len(body) > _MAX_REPLY_BYTES:
            raise UserError(f"The answer of {address} is over 1 MB, the limit. Check --endpoint.")
        return body.decode(errors="replace")


def excerpt(text: str) -> str:
    """Fit to print: short, without control characters, and without the key, which some servers repeat."""
    return repr((text.replace(_key(), "...") if _key() else text)[:_SHOWN_LETTERS])


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()
