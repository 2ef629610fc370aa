"""What the commands' arguments have in common."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from fdjax.errors import UserError

Overrides = dict[str, object]
RunArgument = Annotated[
    str, tyro.conf.Positional, tyro.conf.arg(metavar="RUN", help="The folder that train wrote, or gs://...")
]
DatasetArgument = Annotated[
    str,
    tyro.conf.Positional,
    tyro.conf.arg(metavar="DATASET", help="A folder, a hub id such as user/dataset, or gs://..."),
]
EpisodeIds = Annotated[
    str | None,
    tyro.conf.arg(metavar="IDS", help="Episode ids and ranges without their end, such as 3,7,20:30."),
]
LabelsFile = Annotated[
    Path | None,
    tyro.conf.arg(
        metavar="FILE", help="A CSV with episode_index and success. Default: the dataset's own labels."
    ),
]
PluginNames = Annotated[
    tuple[str, ...],
    tyro.conf.UseAppendAction,
    tyro.conf.arg(
        name="plugin",
        metavar="MODULE|FILE.py",
        help="Outside code that may be imported, for a run or a setting that names some. Can be repeated.",
    ),
]

_SETTING = re.compile(r"--([a-z_-]+\.[\w.-]+)(?:=(.*))?", re.DOTALL)


def split_overrides(arguments: Sequence[str]) -> tuple[list[str], Overrides]:
    """Take out every `--section.setting VALUE`, and leave the rest for the command."""
    rest: list[str] = []
    overrides: Overrides = {}
    remaining = iter(arguments)
    for argument in remaining:
        if match := _SETTING.fullmatch(argument):
            name, value = match[1].replace("-", "_"), next(remaining, "--") if match[2] is None else match[2]
            if value.startswith("--"):
                raise UserError(f"--{name} needs a value. A switch takes true or false.")
            overrides = joined(overrides, {name: value})
        else:
            rest.append(argument)
    return rest, overrides


def joined(overrides: Overrides, flags: Overrides) -> Overrides:
    """With the flags that were given."""
    given = {name: value for name, value in flags.items() if value is not None}
    if twice := sorted(given.keys() & overrides.keys()):
        raise UserError(f"The setting {twice[0]} is given twice. Give it once.")
    return overrides | given


def refuse(overrides: Overrides) -> None:
    if overrides:
        raise UserError(f"This command takes no settings, but got --{next(iter(overrides))}. See its --help.")
