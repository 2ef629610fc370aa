"""Classes from outside fdjax, which a setting names as `package.module:Name`.

A run or a bundle can come from anyone, so a name in one is imported only if the user gives it as a plugin.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .errors import UserError

Plugins = str | Path | Iterable[str | Path]
"""The outside code that may be imported: each a `package.module:Name`, a whole module, or a `FILE.py`."""

_SCRIPT = "__main__"
OUTSIDE_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")


def is_outside(name: str) -> bool:
    return ":" in name


def add_plugins(plugins: Plugins) -> set[str]:
    """The modules and names that they allow. A file becomes importable, under its name without `.py`."""
    given = map(str, [plugins] if isinstance(plugins, str | Path) else plugins)
    return {add_file(plugin) if plugin.endswith(".py") else plugin for plugin in given}


def check_allowed(names: Iterable[str], plugins: Plugins, owner: object) -> None:
    """Refuse a stored `owner` that names outside code which is not among the `plugins`."""
    allowed = add_plugins(plugins)
    unasked = [
        name for name in names if is_outside(name) and allowed.isdisjoint((name, name.partition(":")[0]))
    ]
    if in_script := [name for name in unasked if name.startswith(f"{_SCRIPT}:")]:
        raise UserError(
            f"{owner} uses {in_script[0]}, a class of the script or notebook that trained it. Define it in "
            f"yours too, and pass plugins=['{_SCRIPT}']. For commands and the robot, move it to a file of "
            "its own, and train with that name."
        )
    if unasked:
        modules = list(dict.fromkeys(name.partition(":")[0] for name in unasked))
        flags = " ".join(f"--plugin {module}" for module in modules)
        raise UserError(
            f"{owner} uses code from outside fdjax: {', '.join(unasked)}. Importing it runs it. If you trust "
            f"it, add {flags}, or the path of its .py file if it is not installed. In Python, pass "
            f"plugins={modules}."
        )


def add_file(name: str) -> str:
    """Import a file as a script's neighbour would, so that it can import its own. Gives the module's name."""
    file = Path(name).expanduser().resolve()
    if not file.is_file():
        raise UserError(f"There is no file {name}. Check the path.")
    if not file.stem.isidentifier():
        raise UserError(
            f"Python cannot import {name}. Rename it, with only letters, digits and _ before .py."
        )
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(file.stem)
    if spec is None or Path(spec.origin or "").resolve() != file:
        raise UserError(f"Another module is already called {file.stem}. Rename {name}.")
    return file.stem


def import_named(name: str) -> Any:
    """The class or function that `package.module:Name` names."""
    source, _, attribute = name.partition(":")
    try:
        module = importlib.import_module(source)
    except ImportError as error:
        raise UserError(
            f"Cannot import {source}: {error}. Install it, check the name, or give its .py file as a plugin."
        ) from None
    if not callable(found := getattr(module, attribute, None)):
        raise UserError(f"{source} has no class or function {attribute}. Check the name.")
    return found


def import_class(name: str, protocol: type, subclass: bool = False) -> Any:
    """Refuses a class that lacks an abstract method of `protocol`, or an attribute without a default."""
    found = import_named(name)
    attributes = [member for member in inspect.get_annotations(protocol) if not hasattr(protocol, member)]
    required = [*attributes, *sorted(getattr(protocol, "__abstractmethods__", ()))]
    abstract = getattr(found, "__abstractmethods__", ())
    missing = [member for member in required if not hasattr(found, member) or member in abstract]
    if missing or not isinstance(found, type) or (subclass and not issubclass(found, protocol)):
        wanted = f"a subclass of fdjax.{protocol.__name__}" if subclass else "a class"
        problem = f"it lacks {', '.join(missing)}" if missing else f"it is not {wanted}"
        raise UserError(f"{name} is no {protocol.__name__}: {problem}. See docs/extending.md.")
    return found


@cache
def code_digest(kind: type) -> str:
    """Of the file that defines a class, so that nothing computed with it outlives an edit.

    A script holds much else, and a notebook has no file. There, the class's own compiled code stands in.
    """
    if kind.__module__ != _SCRIPT:
        with suppress(OSError, TypeError):
            return _digest(Path(inspect.getfile(kind)).read_text(encoding="utf-8"))
    members = [
        getattr(each, "__func__", each) for name, each in vars(kind).items() if name != "__firstlineno__"
    ]
    plain = [member for member in members if isinstance(member, int | float | str)]
    return _digest(repr([plain, [_compiled(each.__code__) for each in members if inspect.isfunction(each)]]))


def _compiled(code: Any) -> object:
    if not inspect.iscode(code):
        return code
    return code.co_code, code.co_names, [_compiled(constant) for constant in code.co_consts]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
