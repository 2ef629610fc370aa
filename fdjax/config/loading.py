"""Settings from a preset, a YAML file and overrides, in that order."""

import difflib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from fdjax.config.section import Section
from fdjax.config.settings import Preset, Settings
from fdjax.config.yaml_files import read_yaml
from fdjax.errors import UserError

Overrides = Mapping[str, object]
"""Values by dotted name, such as `{"model.width": 128}`."""

OPTIONS = "detector_options."


def load_settings(
    config: str | Path,
    overrides: Overrides | None = None,
    base: Preset = "small",
    defaults: Overrides | None = None,
) -> Settings:
    """Resolve a preset's name, a ready config's or a YAML file.

    A file starts from its own `preset`, or else from `base`. `defaults` come between preset and file.
    """
    own = {"preset": config} if config in get_args(Preset) else _read_file(_find(config))
    changes = {"preset": base, **(defaults or {}), **own, **normalised(overrides or {})}
    preset = override(Settings(), {"preset": changes["preset"]}).preset
    return override(Settings(), {**_read_file(_shipped()[preset]), **changes})


def override(settings: Settings, overrides: Overrides) -> Settings:
    known = flatten(settings.model_dump())
    values = settings.model_dump()
    for name, value in normalised(overrides).items():
        if isinstance(values.get(name), dict):
            raise UserError(
                f"{name} is a section, but is set to {value!r}. Put its settings under it as `name: value`, "
                "with a space after the colon."
            )
        own = name.startswith(OPTIONS) and name.count(".") == 1
        if name not in known and not own:
            near = [key for key in known if name in key.split(".")] or difflib.get_close_matches(name, known)
            hint = f"Did you mean {' or '.join(near[:3])}?" if near else "`fdjax settings` lists them all."
            raise UserError(f"There is no setting {name!r}. {hint}")
        if isinstance(value, bool) and not own and not isinstance(known[name], bool):
            raise UserError(f"Bad setting: {name} is not a switch, but is set to {value}. Give it a value.")
        section, _, field = name.rpartition(".")
        (values[section] if section else values)[field] = value
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError(f"Bad setting: {describe(error)}.") from None


def flatten(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Sections of settings as dotted names."""
    flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}.{field}": item for field, item in value.items()})
        else:
            flat[str(name)] = value
    return flat


def explained(section: Section, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each setting's name, its value as it is typed, and its meaning."""
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section):
            yield from explained(value, f"{name}.")
        else:
            text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            yield prefix + name, text, field.description or ""


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """Name what differs between two trees of settings; empty if nothing does."""
    old, new = flatten(stored), flatten(given)
    return "; ".join(
        f"{name} is {old.get(name)}, not {new.get(name)}"
        for name in new | old
        if old.get(name) != new.get(name)
    )


def describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        given = f" is {problem['input']!r}" if isinstance(problem["input"], str | int | float | None) else ""
        problems.append(f"{where}{given}: {problem['msg'].removeprefix('Value error, ')}".lstrip(": "))
    return "; ".join(problems[:5])


def normalised(overrides: Overrides) -> dict[str, object]:
    """With `_` for `-` in the names, and a class under its `package.module:Name`."""

    def named(value: object) -> object:
        if isinstance(value, list | tuple):
            return type(value)(map(named, value))
        return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else value

    return {name.replace("-", "_"): named(value) for name, value in overrides.items()}


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("fdjax_configs"))).glob("*.yaml"))}


def _find(config: str | Path) -> Path:
    path = Path(config) if Path(config).is_file() else _shipped().get(str(config))
    if path is None:
        raise UserError(
            f"{config} is neither a file nor a preset. Use {', '.join(_shipped())} or a YAML file."
        )
    return path


def _read_file(path: Path) -> dict[str, object]:
    values: dict[str, object] = {}
    for section, content in read_yaml(path).items():
        # A section whose lines are all commented out reads as null.
        for name, value in flatten({section: {} if content is None else content}).items():
            if (name := name.replace("-", "_")) in values:
                raise UserError(f"In {path}, {name} is set twice. Keep one.")
            values[name] = value
    return values
