"""The stages that can be timed. The command line names them without loading JAX."""

from typing import Literal

Component = Literal["decode", "trunk", "vae", "scorer", "pixels", "train"]
"""`pixels` is the whole way from resized frames on the host to scores."""

UNITS: dict[Component, str] = {
    "decode": "frames",
    "trunk": "frames",
    "vae": "frames",
    "scorer": "windows",
    "pixels": "frames",
    "train": "windows",
}
STAGES = tuple(UNITS)
