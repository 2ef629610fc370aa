"""What a sweep file may hold."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from fdjax.config.loading import describe
from fdjax.config.section import Section
from fdjax.config.yaml_files import read_yaml
from fdjax.errors import UserError
from fdjax.sweep.figures import RankBy


def _dotted(tree: Any) -> Any:
    """Sections of settings as dotted names. A range is a value, not a section."""
    if not isinstance(tree, Mapping):
        return {} if tree is None else tree
    flat = {}
    for name, value in tree.items():
        items = {str(name): value}
        if "." not in str(name) and isinstance(value, Mapping | None) and "low" not in (value or {}):
            items = {f"{name}.{key}": item for key, item in (value or {}).items()}
        for key, item in items.items():
            if key.replace("-", "_") in flat:
                raise ValueError(f"{key} is set twice")
            flat[key.replace("-", "_")] = item
    return flat


def _expanded(path: object) -> object:
    """No shell has seen the file's paths. Path would spoil a URL."""
    return os.path.expanduser(path) if isinstance(path, str | Path) else path  # noqa: PTH111


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _plain(text: str) -> str:
    """Quoting does not protect an #SBATCH line: a line break ends it, and a shell runs what follows."""
    if not all(char.isascii() and (char.isalnum() or char in "_.,:+-[]()&|*") for char in text):
        raise ValueError("write only letters, digits and _.,:+-[]()&|*")
    return text


Values = Annotated[dict[str, Any], BeforeValidator(_dotted)]
Choices = Annotated[list[Any], Field(min_length=1)]
EpisodeIds = Annotated[
    str | None,
    BeforeValidator(lambda ids: ",".join(map(str, ids)) if isinstance(ids, list | tuple | range) else ids),
]
Location = Annotated[str, BeforeValidator(_expanded)]
Locations = Annotated[tuple[Location, ...], BeforeValidator(_as_list)]
SlurmWord = Annotated[str, StringConstraints(min_length=1), AfterValidator(_plain)]


class _Part(Section):
    @model_validator(mode="before")
    @classmethod
    def _known_and_filled(cls, given: Any) -> Any:
        """A key whose lines are all commented out reads as null, and counts as absent."""
        if not isinstance(given, Mapping):
            return given
        for key in given.keys() - cls.model_fields.keys():
            near = difflib.get_close_matches(str(key), cls.model_fields, n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise ValueError(f"there is no key {key!r}. {hint}The keys are {', '.join(cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


class Data(_Part):
    train: Locations = ()
    episodes: EpisodeIds = None
    """Of each dataset in `train`."""
    labels: Locations = ()
    """For a probe: a file for each dataset in `train`."""
    init: Location | None = None
    """A run that every point starts from."""
    dev: Location = ""
    """The development split, which ranks the points."""
    dev_episodes: EpisodeIds = None
    dev_labels: Location | None = None
    plugins: Locations = ()
    """The .py files that settings name classes from, and the outside code that `init` may import."""


class Range(_Part):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self


def _space(value: object) -> object:
    """Chooses the side of the union, so that a mistake gets one message and not one for each side."""
    if isinstance(value, Mapping):
        return Range.model_validate(value)
    if not isinstance(value, list) or not value:
        raise ValueError("write a list of choices, or a range such as {low: 0.1, high: 0.5}")
    return value


class Search(_Part):
    draws: PositiveInt
    seed: NonNegativeInt = 0
    settings: Annotated[
        dict[str, Annotated[Range | list[Any], BeforeValidator(_space)]],
        BeforeValidator(_dotted),
        Field(min_length=1),
    ]


class Resources(_Part):
    """What Slurm gives each job, on one node."""

    minutes: PositiveInt = 240
    gpus: NonNegativeInt = 0
    cpus: PositiveInt = 4
    memory_gb: PositiveFloat | None = None
    at_once: PositiveInt = 64
    gpu_type: SlurmWord | None = None
    partition: SlurmWord | None = None
    account: SlurmWord | None = None
    qos: SlurmWord | None = None
    constraint: SlurmWord | None = None
    reservation: SlurmWord | None = None
    exclude: SlurmWord | None = None


class SweepFile(Data):
    config: Location | None = None
    settings: Values = Field(default_factory=dict)
    cases: dict[Annotated[str, StringConstraints(min_length=1)], Values] = Field(default_factory=dict)
    grid: Annotated[dict[str, Choices], BeforeValidator(_dotted)] = Field(default_factory=dict)
    random: Search | None = None
    seeds: list[NonNegativeInt] = Field(default_factory=list)
    rank_by: RankBy = "detection"
    alpha: float = Field(0.05, gt=0, lt=1)
    slurm: Resources = Resources()

    @property
    def data(self) -> Data:
        return Data(**self.model_dump(include=set(Data.model_fields)))

    @property
    def axes(self) -> list[str]:
        """The settings that tell the points of one case apart."""
        return [*self.grid, *(self.random.settings if self.random else ()), *(["seed"] if self.seeds else ())]

    @property
    def varied(self) -> list[str]:
        return [*dict.fromkeys(name for values in self.cases.values() for name in values), *self.axes]

    @model_validator(mode="after")
    def _varies_each_once(self) -> Self:
        varied = self.varied
        if not varied and not self.cases:
            raise ValueError("it varies nothing. Give it a grid, random, cases or seeds")
        if twice := [name for name in varied if varied.count(name) > 1]:
            raise ValueError(f"{twice[0]} is varied in two of grid, random, cases and seeds. Keep one")
        return self


def read_sweep(path: Path, changes: Mapping[str, object], overrides: Mapping[str, object]) -> SweepFile:
    """`changes` replace the file's keys. `overrides` join its `settings`, or as `slurm.NAME` its `slurm`."""
    given = {name.replace("-", "_"): value for name, value in overrides.items()}
    slurm = {
        name.removeprefix("slurm."): given.pop(name) for name in list(given) if name.startswith("slurm.")
    }
    try:
        sweep = SweepFile.model_validate({**read_yaml(path), **changes})
        resources = Resources.model_validate(sweep.slurm.model_dump() | slurm)
    except ValidationError as error:
        raise UserError(f"Bad sweep {path}: {describe(error)}.") from None
    if fixed := [name for name in sweep.varied if name in given]:
        raise UserError(f"{path} varies {fixed[0]}, so --{fixed[0]} cannot set it. Change the file.")
    if not sweep.train or not sweep.dev:
        key, what = ("dev", "rank the points on") if sweep.train else ("train", "train on")
        raise UserError(f"{path} names no dataset to {what}. Add `{key}: DATASET`, or give --{key}.")
    return sweep.model_copy(update={"settings": sweep.settings | given, "slurm": resources})
