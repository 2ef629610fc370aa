"""The kinds of detector, and the settings of the hidden-state probes."""

from typing import Literal

from fdjax.config.section import Section

DetectorKind = Literal["world_model", "logpzo", "rnd", "nearest"]


class ProbeSettings(Section):
    pass
