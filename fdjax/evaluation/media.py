"""An episode's curve, heat and video, packed so that the page can leave them unread until it is selected."""

import base64
import json
import logging
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fdjax.data.formats.video import Image
from fdjax.data.writing.preview import encode_preview
from fdjax.errors import EpisodeError
from fdjax.evaluation.curves import Curve
from fdjax.runtime.score.conformal import Threshold
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import digest

HEAT_LEVELS = 7

_LARGE_SIDE, _SMALL_SIDE = 256, 64
_LARGE_CRF, _SMALL_CRF = 27, 32
_LARGE_FRAMES = 15_000
_PIXEL_BUDGET = 2e9

_log = logging.getLogger(__name__)


class Media(NamedTuple):
    frames: Int[np.ndarray, "tick"]
    """The dataset's numbers of the frames at the model's rate. The last of them have the scores."""
    heat: Float[np.ndarray, "step camera rows columns"]
    cameras: Sequence[Iterable[Image]]
    """Each camera's pictures at those frames. Empty for precomputed features."""
    content: str = ""
    """A digest of those pictures, under which their video is cached. Empty if they have none."""
    joints: Mapping[str, Float[np.ndarray, "tick"]] = {}


class Quality(NamedTuple):
    side: int
    crf: int


class PackedMedia(NamedTuple):
    """Both parts are base64."""

    episode_index: int
    data: str
    video: str


def qualities(frames: Sequence[int]) -> list[Quality]:
    """For episodes of so many frames, in the page's order. The first are large; the others share a budget."""
    large = np.cumsum(frames) - frames < _LARGE_FRAMES
    side = math.sqrt(_PIXEL_BUDGET / max(np.sum(frames, where=~large), 1))
    small = Quality(int(np.clip(side, _SMALL_SIDE, _LARGE_SIDE)), _SMALL_CRF)
    return [Quality(_LARGE_SIDE, _LARGE_CRF) if is_large else small for is_large in large]


def pack(
    curve: Curve, threshold: Threshold | None, media: Media, rate: float, quality: Quality
) -> PackedMedia:
    video, widths, height, problem = "", tuple[int, ...](), 0, None
    try:
        if media.cameras:
            video, widths, height = _preview(media, rate, quality)
    except EpisodeError as error:
        _log.warning("The report has no video of episode %d: %s.", curve.episode_index, error)
        problem = str(error)
    levels = threshold.levels(len(curve.scores)) if threshold else None
    heat = np.nan_to_num(media.heat).clip(0, 1) * _strength(curve.scores, levels)[:, None, None, None]
    units = dict(threshold.units if threshold else ())
    data = {
        "fps": curve.fps,
        "frames": media.frames.tolist(),
        "scores": _rounded(curve.scores),
        "levels": None if levels is None else _rounded(levels),
        "alarms": threshold.alarms(curve.scores).tolist() if threshold else None,
        "channels": curve.top_channels,
        "channelLevels": [
            [name, _rounded((own / units.get(name, 1)).round(2))] for name, own in curve.channels.items()
        ],
        "joints": [[name, _rounded(own, 3)] for name, own in media.joints.items()],
        "progress": None if curve.progress is None else _rounded(curve.progress.round(3)),
        "done": None if curve.done is None else curve.done.tolist(),
        "grid": heat.shape[2:],
        "heat": (np.rint(heat * HEAT_LEVELS).astype(np.uint8) + ord("0")).tobytes().decode(),
        "widths": widths,
        "height": height,
        "problem": problem,
    }
    packed = zlib.compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode())
    return PackedMedia(curve.episode_index, base64.b64encode(packed).decode(), video)


def _preview(media: Media, rate: float, quality: Quality) -> tuple[str, tuple[int, ...], int]:
    """In base64, with its widths and its height. A report is written again after each round of labelling."""
    cache, key = JsonCache(cache_root() / "previews"), digest(media.content, rate, quality)
    if media.content and (known := cache.get(key)):
        return known[0], tuple(known[1]), known[2]
    mp4, widths, height = encode_preview(media.cameras, rate, *quality)
    made = base64.b64encode(mp4).decode(), widths, height
    if media.content:
        cache.put(key, made)
    return made


def _strength(
    scores: Float[np.ndarray, "step"], levels: Float[np.ndarray, "step"] | None
) -> Float[np.ndarray, "step"]:
    """1 at an alarm and at the peak, and less below: even in a calm frame some patch is the worst."""
    finite = np.isfinite(scores)
    if not finite.any():
        return np.ones(len(scores))
    low, peak = scores[finite].min(), scores[finite].max()
    full = np.minimum(peak, peak if levels is None else levels)
    below = finite & (scores < full)
    return np.divide(scores - low, full - low, out=np.ones(len(scores)), where=below) ** 3


def _rounded(values: Float[np.ndarray, "step"], digits: int = 5) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]
