"""The flags of the commands that run on many hosts."""

from typing import Annotated

import tyro

from fdjax.config.training import Launch

LaunchFlags = Annotated[Launch, tyro.conf.arg(name="")]
