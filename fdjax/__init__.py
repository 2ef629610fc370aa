"""Failure detection for learned robot policies. Each function does what the command of its name does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fdjax.errors import UserError

if TYPE_CHECKING:
    from fdjax.pipeline.calibrate import calibrate
    from fdjax.pipeline.demo import demo
    from fdjax.pipeline.evaluate import evaluate
    from fdjax.pipeline.export import export_bundle
    from fdjax.pipeline.score import score
    from fdjax.pipeline.train import train
    from fdjax.pipeline.validate import validate

__all__ = ["UserError", "calibrate", "demo", "evaluate", "export_bundle", "score", "train", "validate"]


def __getattr__(name: str) -> Any:
    """Loads JAX on first use, so that `fdjax --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'fdjax' has no attribute {name!r}")
    # The name `export` is the subpackage's.
    return getattr(import_module(f"fdjax.pipeline.{name.removesuffix('_bundle')}"), name)
