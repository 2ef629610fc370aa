"""What all sections of the settings have in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from fdjax.runtime.plugins import OUTSIDE_NAME


def listed(value: object) -> object:
    """`wrist,top` and a single value stand for lists."""
    if isinstance(value, str):
        return [name for part in value.strip("[] ").split(",") if (name := part.strip().strip("'\""))]
    return [value] if isinstance(value, int) else value


Names = Annotated[tuple[str, ...], BeforeValidator(listed)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


def part_name(*built_in: str) -> AfterValidator:
    """For a setting that takes one of these, or names a class from outside. It imports nothing."""

    def check(name: str) -> str:
        if name not in built_in and not OUTSIDE_NAME.fullmatch(name):
            raise ValueError(f"choose {', '.join(built_in)}, or give your own as package.module:Name")
        return name

    return AfterValidator(check)
