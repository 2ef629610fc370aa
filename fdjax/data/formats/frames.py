"""The frames that a reader hands over one by one: as pixels, or as PNG or JPEG images."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from fdjax.data.formats.video import Image, decode_image
from fdjax.errors import EpisodeError
from fdjax.storage.files import digest, file_digest

Frame = Shaped[np.ndarray, "..."] | bytes | Path
"""Pixels, which are yet to be checked, an encoded image, or its file."""


def decoded(frames: Iterable[Frame], rows: Sequence[int], what: str) -> Iterator[Image]:
    for row, frame in _checked(frames, rows, what):
        try:
            yield np.ascontiguousarray(frame) if isinstance(frame, np.ndarray) else decode_image(frame)
        except EpisodeError as error:
            raise EpisodeError(f"at row {row} of {what}, {error}") from None


def frames_digest(frames: Iterable[Frame], rows: Sequence[int], what: str) -> str:
    """Decodes nothing."""
    return digest([_frame_digest(frame) for _, frame in _checked(frames, rows, what)])


def array_digest(array: Shaped[np.ndarray, "..."]) -> str:
    return digest(array.shape, array.dtype.str, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())


def pixel_fault(frame: Shaped[np.ndarray, "..."]) -> str:
    """Why it is no RGB image, and what would make it one; empty if it is."""
    if frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        channels_first = frame.ndim == 3 and frame.shape[0] == 3
        fix = "Move the channels to the last axis" if channels_first else "Give an RGB image for each step"
        return f"a frame has shape {frame.shape}, not (height, width, 3). {fix}"
    if frame.dtype != np.uint8:
        return f"a frame is {frame.dtype}, not uint8. Scale it to 0..255 and convert it"
    return ""


def _checked(frames: Iterable[Frame], rows: Sequence[int], what: str) -> Iterator[tuple[int, Frame]]:
    remaining = iter(frames)
    for row in rows:
        frame = next(remaining, None)
        if not isinstance(frame, np.ndarray | bytes | Path):
            raise EpisodeError(f"{what} has no array, PNG or JPEG image at row {row}")
        if isinstance(frame, Path) and not frame.is_file():
            raise EpisodeError(f"{frame} is missing")
        if isinstance(frame, np.ndarray) and (fault := pixel_fault(frame)):
            raise EpisodeError(f"at row {row} of {what}, {fault}")
        yield row, frame
    if next(remaining, None) is not None:
        raise EpisodeError(f"the reader gives more frames of {what} than the rows that it was asked for")


def _frame_digest(frame: Frame) -> str:
    if isinstance(frame, np.ndarray):
        return array_digest(frame)
    return file_digest(frame) if isinstance(frame, Path) else hashlib.sha256(frame).hexdigest()
