"""Which frames of a video file are one episode's, from its packets. Nothing is decoded."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from fdjax.errors import EpisodeError
from fdjax.storage.files import check_downloaded

MAX_PIXELS = 2**25
"""Of one frame: 8K fits."""

LIMITED = {"max_pixels": str(MAX_PIXELS)}
"""The decoders hold to this themselves, also where a header understates the size."""
TOO_LARGE = f"more than {MAX_PIXELS:,} pixels, the limit for a frame"

_MOST_REORDERED = 8
_SIMILAR_RATE = 0.02


@dataclass(frozen=True)
class Stretch:
    """Where the metadata puts an episode in a file, in seconds."""

    path: Path
    start: float
    stop: float
    length: int
    """Of the rows."""
    fps: float
    extent: tuple[float, float] = (0.0, math.inf)
    """From the start of the file's first episode to the stop of its last."""


@dataclass(frozen=True)
class VideoIndex:
    stamps: list[int]
    """When each frame is shown."""
    unit: float
    """The seconds in one of a stamp."""
    packets: list[tuple[int, bytes]]
    """The stamp and the digest of each, from the keyframe that the first frame needs."""
    keyframes: list[int]
    """Their stamps."""
    header: bytes
    counted: bool
    """Whether the file has no times of showing, so that its frames must be counted from the first."""

    def digest(self, frames: list[int]) -> str:
        """Of the packets that decode to these frames."""
        first, last = self.stamps[0], self.stamps[frames[-1]]
        needed = max(index for index, (stamp, _) in enumerate(self.packets) if stamp <= last)
        lead = sum(stamp < first for stamp, _ in self.packets)
        which = len(frames) if frames[-1] == len(frames) - 1 else frames
        parts = [self.header, f"{lead},{which}".encode(), *(item for _, item in self.packets[: needed + 1])]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def index_of(stretch: Stretch) -> VideoIndex:
    if not stretch.path.is_file():
        raise EpisodeError(f"{stretch.path} is missing")
    status = stretch.path.stat()
    return _scanned(stretch, (status.st_ino, status.st_size, status.st_ctime_ns))


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        with av.open(str(path.resolve()), options=LIMITED) as container:
            if not container.streams.video:
                raise EpisodeError(f"{path} holds no video")
            stream = container.streams.video[0]
            width, height = stream.codec_context.width, stream.codec_context.height
            if width * height > MAX_PIXELS:
                raise EpisodeError(f"{path} is {width}x{height}: {TOO_LARGE}")
            yield container, stream
    except av.FFmpegError as error:
        check_downloaded(path)
        raise EpisodeError(f"{path} cannot be decoded ({error.strerror})") from None


def seek_before(container: InputContainer, stream: VideoStream, seconds: float, fps: float) -> None:
    """Seeking goes by decode time, which runs ahead of the time of showing where there are B-frames."""
    unit = float(stream.time_base or 1)
    if (early := int((seconds - _MOST_REORDERED / fps) / unit)) > (stream.start_time or 0):
        container.seek(early, stream=stream)


@lru_cache(maxsize=64)
def _scanned(stretch: Stretch, _version: object) -> VideoIndex:
    packets: list[tuple[int, bytes]] = []
    keyframes: list[int] = []
    with opened(stretch.path) as (container, stream):
        unit, header = float(stream.time_base or 1), stream.codec_context.extradata or b""
        counted = container.format.name == "avi" and stream.codec_context.has_b_frames
        start, stop, half = _on_the_files_clock(stretch, stream, counted)
        if not counted:
            seek_before(container, stream, start, stretch.fps)
        for packet in container.demux(stream):
            if (stamp := packet.dts if counted else packet.pts) is None or not packet.size:
                continue
            if (stamp if packet.dts is None else packet.dts) * unit >= stop - half:
                break
            if packet.is_keyframe and not counted:
                if stamp * unit < start + half:
                    packets, keyframes = [old for old in packets if old[0] * unit >= start - half], []
                keyframes.append(stamp)
            packets.append((stamp, hashlib.sha256(packet).digest()))
    stamps = sorted(stamp for stamp, _ in packets if start - half <= stamp * unit < stop - half)
    if not stamps or (stretch.start > 0 and stamps[0] * unit > start + half):
        raise EpisodeError(
            f"{stretch.path} has no frame at {stretch.start:.3f} s, where the episode should start"
        )
    return VideoIndex(stamps, unit, packets, keyframes, header, counted)


def _on_the_files_clock(stretch: Stretch, stream: VideoStream, counted: bool) -> tuple[float, float, float]:
    """The episode's start and stop, and half a frame.

    Writers count from the first frame, whatever its stamp, and some count frames at the dataset's rate.
    """
    first = 0.0 if counted else (stream.start_time or 0) * float(stream.time_base or 1)
    rate = float(stream.average_rate or stretch.fps)
    half = 0.5 / max(rate, stretch.fps)
    origin = 0.0 if abs(first - stretch.extent[0]) < half else first
    pace = stretch.fps / rate if _counts_frames(stretch, rate, stream.frames) else 1.0
    return origin + pace * stretch.start, origin + pace * stretch.stop, half


def _counts_frames(stretch: Stretch, rate: float, frames: int) -> bool:
    """By the rate at which the file's episodes add up to its frames, or else this one's time to its rows."""
    rates = stretch.fps, rate
    declared, own = (abs(stretch.extent[1] * each - frames) for each in rates)
    if min(declared, own) > 1.5:
        if abs(rate / stretch.fps - 1) > _SIMILAR_RATE:
            return False
        declared, own = (abs((stretch.stop - stretch.start) * each - stretch.length) for each in rates)
    return declared < own
