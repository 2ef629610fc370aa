"""`fdjax settings`."""

from dataclasses import dataclass
from typing import Annotated

import tyro

from fdjax.cli.arguments import Overrides
from fdjax.cli.output import print_table
from fdjax.config.loading import explained, load_settings


@dataclass
class Settings:
    """List every setting with its value and meaning."""

    config: Annotated[str, tyro.conf.arg(metavar="small|base|paper|FILE")] = "small"
    """A preset or a YAML file."""

    def __call__(self, overrides: Overrides) -> None:
        print_table(("Setting", "Value", "Meaning"), explained(load_settings(self.config, overrides)))
