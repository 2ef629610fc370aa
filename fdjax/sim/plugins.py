"""A user's own policy or environment, named on the command line."""

from typing import Any

from fdjax.errors import UserError
from fdjax.runtime.plugins import add_file, import_named


def plug_in(name: str, protocol: type) -> Any:
    """Call the class or function that `FILE.py:NAME` or `package.module:NAME` names, with no arguments."""
    source, _, attribute = name.rpartition(":")
    kind = protocol.__name__.lower()
    if not source or not attribute:
        raise UserError(f"{name!r} does not name your {kind}. Write FILE.py:NAME or package.module:NAME.")
    made = import_named(f"{add_file(source) if source.endswith('.py') else source}:{attribute}")()
    members = [*protocol.__annotations__, *(member for member in vars(protocol) if member[0] != "_")]
    if missing := [member for member in members if not hasattr(made, member)]:
        raise UserError(f"The {kind} from {name} lacks {', '.join(missing)}. See docs/probes.md.")
    return made
