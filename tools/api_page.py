"""An MkDocs hook that lists every public name on the API page, for mkdocstrings to describe."""

from collections.abc import Iterator
from importlib import import_module
from inspect import ismodule
from typing import Any

PACKAGES = ("fdjax", "fdjax.runtime", "fdjax.sweep", "fdjax.sim")


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    return "\n\n".join([markdown, *_entries()]) if page.file.src_uri == "api.md" else markdown


def _entries() -> Iterator[str]:
    described: list[object] = []
    for package in map(import_module, PACKAGES):
        yield f"## {package.__name__}"
        for name in sorted(package.__all__, key=lambda name: (name[0].isupper(), name)):
            member = getattr(package, name)
            if any(member is other for other in described):
                yield f"`{package.__name__}.{name}` is `fdjax.{member.__name__}`."
            elif not ismodule(member):
                described.append(member)
                yield f"::: {package.__name__}.{name}"
