"""An episode's frames out of a video file, each at its right row."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.packet import Packet
from jaxtyping import UInt8

from fdjax.errors import EpisodeError
from fdjax.storage.threads import cores

Image = UInt8[np.ndarray, "height width 3"]

MAX_PIXELS = 2**25
"""Of one frame: 8K fits."""

# The decoders hold to this themselves, also where a header understates the size.
_LIMITED = {"max_pixels": str(MAX_PIXELS)}
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels, the limit for a frame"


@dataclass(frozen=True)
class _Index:
    stamps: list[int]
    """When each row's frame is shown."""
    digest: str
    """Of the packets that decode to those frames."""
    count: int


@dataclass(frozen=True)
class VideoSpan:
    """The part of a file that holds one episode. Row k is the k-th frame from `start`."""

    path: Path
    start: float
    stop: float
    length: int
    fps: float

    def content(self) -> str:
        """A digest of the compressed frames, wherever in whichever file they lie. Decodes nothing."""
        return self._index().digest

    def count(self) -> int:
        """Its frames, which may be more than the rows."""
        return self._index().count

    def read(self, rows: Sequence[int]) -> Iterator[Image]:
        """The frames of `rows`, which ascend. Only these are converted to RGB."""
        stamps = self._index().stamps
        with self._open() as container:
            stream = container.streams.video[0]
            stream.codec_context.options = dict(_LIMITED)
            # Several episodes decode at once, which takes less work than sharing one among many threads.
            stream.thread_type, stream.codec_context.thread_count = "AUTO", min(max(cores() // 4, 1), 4)
            packets = container.demux(stream)
            av1 = stream.codec_context.codec.canonical_name == "av1"
            needed = _needed(packets, {stamps[row] for row in rows}) if av1 else packets
            frames = (frame for packet in needed for frame in stream.decode(packet))
            for row in rows:
                frame = next((item for item in frames if (item.pts or 0) >= stamps[row]), None)
                if frame is None or frame.pts != stamps[row] or frame.is_corrupt:
                    raise EpisodeError(f"frame {row} cannot be decoded from {self.path}")
                yield frame.to_ndarray(format="rgb24")

    def _index(self) -> _Index:
        half = 0.5 / self.fps
        packets: list[tuple[int, bytes]] = []
        with self._open() as container:
            stream = container.streams.video[0]
            unit = float(stream.time_base or 1)
            header = stream.codec_context.extradata or b""
            for packet in container.demux(stream):
                if packet.pts is None or not packet.size:
                    continue
                if (packet.pts if packet.dts is None else packet.dts) * unit >= self.stop - half:
                    break
                if packet.is_keyframe and packet.pts * unit < self.start + half:
                    packets = [old for old in packets if old[0] * unit >= self.start - half]
                packets.append((packet.pts, hashlib.sha256(bytes(packet)).digest()))
        stamps = sorted(pts for pts, _ in packets if self.start - half <= pts * unit < self.stop - half)
        if not stamps or (self.start > 0 and stamps[0] * unit > self.start + half):
            raise EpisodeError(
                f"{self.path} has no frame at {self.start:.3f} s, where the episode should start"
            )
        if len(stamps) < self.length:
            raise EpisodeError(f"{self.path} has {len(stamps)} frames for the episode's {self.length} rows")
        self._check_gaps(stamps)
        # Some converters thin the rows and copy the video. With a frame for each row, any rate will do.
        rate = (len(stamps) - 1) / max((stamps[-1] - stamps[0]) * unit, 1e-9)
        if len(stamps) > 1.2 * self.length and rate > 1.2 * self.fps:
            raise EpisodeError(
                f"{self.path} has {len(stamps)} frames at {rate:.3g} fps for {self.length} rows at "
                f"{self.fps:g} fps, so they cannot be paired"
            )
        count, stamps = len(stamps), stamps[: self.length]
        last = max(index for index, (pts, _) in enumerate(packets) if pts <= stamps[-1])
        lead = sum(pts < stamps[0] for pts, _ in packets)
        hashed = b"".join(
            [header, f"{lead},{self.length}".encode(), *(item for _, item in packets[: last + 1])]
        )
        return _Index(stamps, hashlib.sha256(hashed).hexdigest()[:32], count)

    def _check_gaps(self, stamps: Sequence[int]) -> None:
        """After a dropped frame, each later one would be paired with the row before its own."""
        gaps = np.diff(stamps[: self.length])
        if not len(gaps):
            return
        steps = gaps / max(np.quantile(gaps, 0.5, method="lower"), 1)
        # Stamps from a wall clock are uneven throughout. With a frame for each row, none is missing.
        if len(stamps) == self.length and np.abs(steps - steps.round()).max() > 0.1:
            return
        if (steps > 1.5).any():
            raise EpisodeError(
                f"{self.path} skips a frame after row {(steps > 1.5).argmax()}, so later frames and rows "
                "cannot be paired"
            )

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        """The file, at a keyframe no later than the episode's start."""
        if not self.path.is_file():
            raise EpisodeError(f"{self.path} is missing")
        try:
            with av.open(str(self.path.resolve()), options=_LIMITED) as container:
                if not container.streams.video:
                    raise EpisodeError(f"{self.path} holds no video")
                stream = container.streams.video[0]
                if stream.width * stream.height > MAX_PIXELS:
                    raise EpisodeError(f"{self.path} is {stream.width}x{stream.height}: {_TOO_LARGE}")
                # Seeking goes by decode time, which runs ahead of presentation time where there are B-frames.
                early = self.start - 8 / self.fps
                if early > 0:
                    container.seek(int(early / float(stream.time_base or 1)), stream=stream)
                yield container
        except av.FFmpegError as error:
            raise EpisodeError(f"{self.path} cannot be decoded ({error.strerror})") from None


def _needed(packets: Iterable[Packet], stamps: set[int]) -> Iterator[Packet | None]:
    """The packets from each keyframe up to a wanted frame, then None, which drains the decoder.

    In AV1, packets come in the order shown, and nothing refers back past a keyframe. Other codecs may.
    """
    held: list[Packet] = []
    last = max(stamps, default=None)
    for packet in packets:
        if packet.is_keyframe:
            held.clear()
        held.append(packet)
        if packet.pts in stamps:
            yield from held
            held.clear()
            if packet.pts == last:
                break
    yield None


def decode_image(encoded: bytes | Path) -> Image:
    """A PNG or JPEG."""
    source = io.BytesIO(encoded) if isinstance(encoded, bytes) else str(encoded.resolve())
    try:
        with av.open(source, mode="r", options=_LIMITED) as container:
            stream = container.streams.video[0]
            stream.codec_context.options = dict(_LIMITED)
            return next(container.decode(stream)).to_ndarray(format="rgb24")
    except (av.FFmpegError, StopIteration, IndexError):
        raise EpisodeError(f"an image cannot be decoded, or has {_TOO_LARGE}") from None
