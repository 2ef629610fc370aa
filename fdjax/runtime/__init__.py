"""What runs on the robot, where it is called `fdjax_runtime`.

Offline scoring uses its NumPy parts too, so that the two cannot drift. Those import without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import UserError as MonitorError
from .verdict import Verdict

if TYPE_CHECKING:
    from .console.console import Console
    from .features.recorder import Recorder
    from .features.side_files import save_features
    from .live.arm import Arm
    from .live.guard import Guard
    from .live.monitor import Monitor

__all__ = ["Arm", "Console", "Guard", "Monitor", "MonitorError", "Recorder", "Verdict", "save_features"]

_LAZY = {
    "Arm": ".live.arm",
    "Console": ".console.console",
    "Guard": ".live.guard",
    "Monitor": ".live.monitor",
    "Recorder": ".features.recorder",
    "Retrying": ".recovery.wrapper",
    "save_features": ".features.side_files",
}


def __getattr__(name: str) -> Any:
    """Loads torch on first use."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
