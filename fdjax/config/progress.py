"""The settings of the progress estimator."""

from fdjax.config.section import Section


class ProgressSettings(Section):
    pass
