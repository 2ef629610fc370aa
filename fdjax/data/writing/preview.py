"""Small videos for a browser."""

import io
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from fdjax.data.formats.video import Image

# H.264's baseline profile plays in every browser. It has no B-frames, so frame k lies at exactly k / rate.
_OPTIONS = {"profile": "baseline", "preset": "veryfast", "g": "50", "threads": "1"}


class Preview(NamedTuple):
    mp4: bytes
    widths: tuple[int, ...]
    """Of each camera's part, from the left."""
    height: int


def encode_preview(cameras: Sequence[Iterable[Image]], rate: float, side: int, crf: int) -> Preview:
    """The cameras next to each other in one video, each with about `side` squared pixels at most."""
    moments = zip(*cameras, strict=True)
    first = next(moments)
    aspects = [image.shape[1] / image.shape[0] for image in first]
    height = _even(min(side / np.sqrt(np.mean(aspects)), max(len(image) for image in first)))
    widths = tuple(_even(height * aspect) for aspect in aspects)
    scalers = [VideoReformatter() for _ in first]
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        stream = container.add_stream(
            "libx264", Fraction(rate).limit_denominator(1001), _OPTIONS | {"crf": str(crf)}
        )
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height, stream.pix_fmt = sum(widths), height, "yuv420p"
        for images in chain([first], moments):
            parts = [
                scaler.reformat(_frame(image), width, height, interpolation="AREA").to_ndarray()
                for scaler, image, width in zip(scalers, images, widths, strict=True)
            ]
            container.mux(stream.encode(_frame(np.hstack(parts))))
        container.mux(stream.encode())
    return Preview(encoded.getvalue(), widths, height)


def _frame(image: Image) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(image, format="rgb24")


def _even(length: float) -> int:
    """4:2:0 chroma needs even sides."""
    return max(2 * round(length / 2), 2)
