"""The manifests of earlier formats, as today's."""

from typing import Any

from ..score.ensemble import UNSCALED, WORLD_MODEL
from ..score.images import IMAGENET_MEAN, IMAGENET_STD
from ..score.migrations import FORMAT_2_CHANNELS, format_2_order, named_scales


def from_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 is format 2 without members."""
    camera = _camera_model(stored) if stored["cameras"] else None
    return {"members": [], "votes": {WORLD_MODEL: UNSCALED}} | stored | {"camera_model": camera}


def _camera_model(stored: dict[str, Any]) -> dict[str, Any]:
    cameras, shape = stored["cameras"], stored["architecture"]
    trunk = shape["trunk"] and {
        "torch_model": "dinov2",
        "image_size": shape["trunk"]["image_size"],
        "pixel_mean": IMAGENET_MEAN,
        "pixel_std": IMAGENET_STD,
        "config": shape["trunk"],
    }
    levels, channels = format_2_order(cameras), shape["readout"] == "channels"
    return {name: stored[name] for name in ("cameras", "substeps", "start_size", "view_distances")} | {
        "robot": stored["body"],
        "architecture": shape
        | {"trunk": trunk, "cameras": len(cameras), "torch_model": "world_model", "options": {}},
        "channels": FORMAT_2_CHANNELS if channels else (),
        "scales": named_scales(stored["scales"], cameras),
        "sample_levels": levels if channels else [name for name in levels if name.endswith(": whole view")],
    }
