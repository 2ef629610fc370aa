"""Many runs from one YAML file, on this machine or as a Slurm array, ranked on a development split."""

from fdjax.sweep.results import Results, collect
from fdjax.sweep.start import launch
from fdjax.sweep.states import Status, cancel, status

__all__ = ["Results", "Status", "cancel", "collect", "launch", "status"]
