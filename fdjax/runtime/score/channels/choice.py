"""The channels that a setting names."""

import pkgutil
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import new_class

from ...errors import UserError
from ...plugins import OUTSIDE_NAME, code_digest, import_class, is_outside
from .protocol import Channel

DEFAULT = "default"
"""Stands for the built-in channels that pay across scenes."""

_TAKEN = re.compile(r"progress|probe(-\d+)?|unscored|.*:.*|\s*")


@cache
def built_in() -> dict[str, type[Channel]]:
    """Every channel class in this package that has a name. A new one needs no other change."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return {
        kind.name: kind
        for module in (import_module(f".{found.name}", __package__) for found in modules)
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Channel) and "name" in vars(kind)
    }


def expanded(names: Iterable[str]) -> tuple[str, ...]:
    """With `default` spelled out, and each name once. Imports no outside code."""
    defaults = [name for name, kind in built_in().items() if kind.default]
    spelled = [name for given in names for name in (defaults if given == DEFAULT else [given])]
    for name in spelled:
        if name not in built_in() and not OUTSIDE_NAME.fullmatch(name):
            raise UserError(
                f"There is no channel {name!r}. Choose among {DEFAULT}, {', '.join(built_in())}, or give "
                "your own as package.module:Name."
            )
    return tuple(dict.fromkeys(spelled))


def channel_classes(names: Iterable[str]) -> list[type[Channel]]:
    kinds = [_outside(name) if is_outside(name) else built_in()[name] for name in expanded(names)]
    for name, count in Counter(kind.name for kind in kinds).items():
        if count > 1:
            raise UserError(f"Two channels are called {name!r}. Give yours another name.")
    return kinds


def family_of(kind: type[Channel]) -> str:
    """Names the file of its tensors."""
    return kind.family or kind.name.replace(" ", "_")


def _outside(name: str) -> type[Channel]:
    found = import_class(name, Channel)
    if not isinstance(found.name, str) or _TAKEN.fullmatch(found.name):
        raise UserError(f"{name} cannot be called {found.name!r}. Give it another name, without a colon.")
    if not isinstance(found.history, int) or found.history < 1:
        raise UserError(f"The history of {name} is {found.history!r}. Give a number of ticks, from 1 up.")
    # A subclass of a built-in channel may fit otherwise, so it shares tensors only with its own module's.
    own = vars(found).get("family") or found.__name__
    members = {"family": f"{name.partition(':')[0]}.{own}", "source": found}
    return new_class(found.__name__, (found, Channel), exec_body=lambda body: body.update(members))


def outside_code(kind: type[Channel]) -> str:
    """A digest of an outside channel's code; empty for a built-in one."""
    return code_digest(vars(kind)["source"]) if "source" in vars(kind) else ""
