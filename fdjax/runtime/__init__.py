"""What runs on the robot, where it is called `fdjax_runtime`.

Offline scoring uses its NumPy parts too, so that the two cannot drift. Those import without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .features.side_files import save_features
from .verdict import MonitorError, Verdict

if TYPE_CHECKING:
    from .features.recorder import Recorder
    from .live.monitor import Monitor

__all__ = ["Monitor", "MonitorError", "Recorder", "Verdict", "save_features"]
_LAZY = {"Monitor": ".live.monitor", "Recorder": ".features.recorder"}


def __getattr__(name: str) -> Any:
    """Loads torch on first use."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
