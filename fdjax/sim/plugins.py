"""A user's own policy or environment, named on the command line."""

import importlib
import sys
from pathlib import Path
from typing import Any

from fdjax.errors import UserError


def plug_in(name: str, protocol: type) -> Any:
    """Call the class or function that `FILE.py:NAME` or `package.module:NAME` names, with no arguments."""
    source, _, attribute = name.rpartition(":")
    kind = protocol.__name__.lower()
    if not source or not attribute:
        raise UserError(f"{name!r} does not name your {kind}. Write FILE.py:NAME or package.module:NAME.")
    file = Path(source).expanduser() if source.endswith(".py") else None
    if file is not None:
        if not file.is_file():
            raise UserError(f"There is no file {source}. Check the path.")
        # As for a script, so that it can import its neighbours.
        sys.path.insert(0, str(file.resolve().parent))
    try:
        module = importlib.import_module(source if file is None else file.stem)
    except ModuleNotFoundError as error:
        raise UserError(f"Cannot import {source}: {error}. Install that, or check the name.") from None
    if file is not None and Path(module.__file__ or "").resolve() != file.resolve():
        raise UserError(f"Another module is already called {file.stem}. Rename {source}.")
    if not callable(make := getattr(module, attribute, None)):
        raise UserError(f"{source} has no class or function {attribute}. Check the name.")
    made = make()
    members = [*protocol.__annotations__, *(member for member in vars(protocol) if member[0] != "_")]
    if missing := [member for member in members if not hasattr(made, member)]:
        raise UserError(f"The {kind} from {name} lacks {', '.join(missing)}. See docs/contrast.md.")
    return made
