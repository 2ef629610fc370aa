"""A sweep file's points: every case, at every node of the grid, at every random draw, with every seed."""

import itertools
import logging
import math
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from fdjax.config.loading import Overrides, flatten, load_settings
from fdjax.config.settings import Settings
from fdjax.errors import UserError
from fdjax.storage.files import digest
from fdjax.sweep.file import Range, Search, SweepFile

_log = logging.getLogger(__name__)

MAX_POINTS = 1000
"""What one array holds under Slurm's default MaxArraySize."""

_TRIES_PER_DRAW = 20
_CHANNELS = "score.channels"
"""The one `score.*` setting that training needs."""
_WHOLE_NUMBERS = {name for name, value in flatten(Settings().model_dump()).items() if type(value) is int}


@dataclass(frozen=True)
class Candidate:
    """A point whose settings are valid, before it has met the data."""

    case: str
    values: dict[str, Any]
    """Of the varied settings."""
    settings: Settings
    trained: Settings
    """Without the varied `score.*`, so that points which differ only there share a run."""


def expand(sweep: SweepFile, inherited: Overrides | None = None) -> list[Candidate]:
    """`inherited` are the settings of the run that the points start from."""
    cases = sweep.cases or {"": {}}
    axes = sweep.grid | ({"seed": sweep.seeds} if sweep.seeds else {})
    count = len(cases) * math.prod(map(len, axes.values())) * (sweep.random.draws if sweep.random else 1)
    if count > MAX_POINTS:
        raise UserError(
            f"The sweep has {count:,} points, and the limit is {MAX_POINTS:,}. Split it, or draw from the "
            "grid with `random`."
        )
    draws = _draws(sweep.random) if sweep.random else [{}]
    found: dict[str, Candidate] = {}
    for (case, own), drawn, *node in itertools.product(cases.items(), draws, *axes.values()):
        point = _candidate(sweep, inherited or {}, case, own | drawn | dict(zip(axes, node, strict=True)))
        found.setdefault(digest(case, point.settings.model_dump(mode="json")), point)
    if len(found) < count:
        _log.warning("Only %d of the %d points differ. The repeats are left out.", len(found), count)
    return list(found.values())


def shown(value: object) -> str:
    """A setting's value as it is typed."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def label(case: str, values: dict[str, Any]) -> str:
    return ", ".join(filter(None, [case, *(f"{name}={shown(value)}" for name, value in values.items())]))


def _candidate(sweep: SweepFile, inherited: Overrides, case: str, values: dict[str, Any]) -> Candidate:
    trained = {
        name: value for name, value in values.items() if not name.startswith("score.") or name == _CHANNELS
    }
    load = partial(load_settings, sweep.config or str(inherited.get("preset", "small")), defaults=inherited)
    try:
        settings = load(sweep.settings | values)
        run = settings if trained == values else load(sweep.settings | trained)
    except UserError as error:
        raise invalid(case, values, error) from None
    resolved = flatten(settings.model_dump(mode="json"))
    return Candidate(case, {name: resolved[name] for name in sweep.varied}, settings, run)


def invalid(case: str, values: dict[str, Any], error: UserError) -> UserError:
    return UserError(f"Nothing was started, since the point [{label(case, values)}] cannot run. {error}")


def _draws(search: Search) -> list[dict[str, Any]]:
    """Different from each other. Raising `draws` keeps the earlier ones, whose results are then reused."""
    found: dict[str, dict[str, Any]] = {}
    for attempt in range(search.draws * _TRIES_PER_DRAW):
        drawn = {
            name: _at(name, space, Random(digest(search.seed, attempt, name)).random())
            for name, space in search.settings.items()
        }
        found.setdefault(repr(drawn), drawn)
        if len(found) == search.draws:
            break
    return list(found.values())


def _at(name: str, space: Range | list[Any], share: float) -> Any:
    """The value at a `share`, from 0 up to 1, of the space."""
    if isinstance(space, list):
        return space[int(share * len(space))]
    whole = name in _WHOLE_NUMBERS
    low, high = (math.ceil(space.low), math.floor(space.high) + 1) if whole else (space.low, space.high)
    if low >= high:
        raise UserError(f"{name} is a whole number, but its range holds none. Widen the range.")
    value = low * (high / low) ** share if space.log else low + (high - low) * share
    if whole:
        return min(math.floor(value), int(high) - 1)
    # Three digits, or more in a narrow range, so that the value in the table is the one that ran.
    digits = 2 - math.floor(math.log10(min(abs(value) or math.inf, high - low)))
    return min(max(round(value, digits), low), high)
