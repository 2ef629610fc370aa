"""What runs on the robot, where it is called `fdjax_runtime`.

Offline scoring uses its NumPy parts too, so that the two cannot drift. Those import without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .verdict import MonitorError, Verdict

if TYPE_CHECKING:
    from .monitor import Monitor

__all__ = ["Monitor", "MonitorError", "Verdict"]


def __getattr__(name: str) -> Any:
    """Loads torch on first use."""
    if name != "Monitor":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(".monitor", __name__).Monitor
