"""Failure detection for learned robot policies. Each function does what the command of its name does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fdjax.errors import UserError

if TYPE_CHECKING:
    from fdjax.pipeline.calibrate import calibrate
    from fdjax.pipeline.evaluate import evaluate
    from fdjax.pipeline.score import score
    from fdjax.pipeline.train import train
    from fdjax.pipeline.validate import validate

__all__ = ["UserError", "calibrate", "evaluate", "score", "train", "validate"]


def __getattr__(name: str) -> Any:
    """Loads JAX on first use, so that `fdjax --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'fdjax' has no attribute {name!r}")
    return getattr(import_module(f"fdjax.pipeline.{name}"), name)
