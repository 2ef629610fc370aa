"""Formats 1 and 2 had nine fixed channels, with their tensors in one file and their scales in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .scales import Scale

_TRANSPORT = ("whole view", "worst patches")
_OF_EACH_VIEW = ("unfamiliar view", "unfamiliar scene", "frozen", "jump")
_OF_THE_ARM = ("joints", "stall", "dither")

FORMAT_2_CHANNELS = (*_TRANSPORT, *_OF_EACH_VIEW, *_OF_THE_ARM)
FORMAT_2_REFERENCE = "reference.safetensors"


def format_2_order(views: Sequence[str]) -> list[str]:
    """The names of all the channels' values."""
    return _for_views(_TRANSPORT, views) + _reference_order(views)


def named_scales(stored: Mapping[str, Any], views: Sequence[str]) -> dict[str, Any]:
    """Stored `Scales` of any format, as today's."""
    channels = stored["channels"]
    if isinstance(channels, Mapping):
        return dict(stored)
    names = _for_views(_TRANSPORT, views) if channels else []
    return {**stored, "channels": dict(zip(names, channels, strict=True))}


def reference_part(
    file: Any, family: str, views: Sequence[str]
) -> tuple[dict[str, np.ndarray], dict[str, Scale], dict[str, int]]:
    """One family's tensors out of the open file, with the scales and the revisions."""
    own = [name for name in list(file.keys()) if name.startswith(f"{family}.")]
    scales = zip(_reference_order(views), file.get_tensor("scales").tolist(), strict=True)
    return (
        {name.partition(".")[2]: file.get_tensor(name) for name in own},
        {name: Scale(*scale) for name, scale in scales},
        dict.fromkeys(FORMAT_2_CHANNELS, 1),
    )


def _reference_order(views: Sequence[str]) -> list[str]:
    return [*_for_views(_OF_EACH_VIEW, views), *_OF_THE_ARM]


def _for_views(kinds: Sequence[str], views: Sequence[str]) -> list[str]:
    return [f"{view}: {kind}" for view in views for kind in kinds]
