"""An episode's frames out of a video file, each at its right row."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import Protocol

import av
import numpy as np
from av.packet import Packet
from av.video.frame import VideoFrame
from av.video.reformatter import Colorspace, VideoReformatter
from jaxtyping import Float, UInt8

from fdjax.data.formats.lag import frames_in_front
from fdjax.data.formats.pairing import RowNumbers, paired
from fdjax.data.formats.thumbnails import thumbnails
from fdjax.data.formats.video_index import (
    LIMITED,
    TOO_LARGE,
    Stretch,
    VideoIndex,
    index_of,
    opened,
    seek_before,
)
from fdjax.errors import EpisodeError
from fdjax.storage.cache import JsonCache
from fdjax.storage.cache_folder import cache_root
from fdjax.storage.files import check_downloaded, digest

Image = UInt8[np.ndarray, "height width 3"]


class RowEvidence(Protocol):
    """What an episode's rows can tell of their frames. Each is None where it cannot be read."""

    def numbers(self) -> RowNumbers | None: ...

    def states(self) -> Float[np.ndarray, "row joint"] | None: ...


@dataclass(frozen=True)
class VideoSpan:
    """The part of a file that holds one episode."""

    stretch: Stretch
    rows: RowEvidence | None = None

    def content(self) -> str:
        """A digest of the compressed frames, wherever in whichever file they lie."""
        return self._index.digest(self.frames)

    def count(self) -> int:
        """Its frames, which may be more than the rows."""
        return len(self._index.stamps)

    @cached_property
    def frames(self) -> list[int]:
        """Each row's."""
        return paired(
            self.stretch, self._index, self.rows.numbers() if self.rows else None, self._in_front
        ).tolist()

    def read(self, rows: Sequence[int]) -> Iterator[Image]:
        """The frames of `rows`, which ascend. Only these are converted to RGB."""
        yield from self._decoded([self.frames[row] for row in rows])

    def pieces(self, rows: Sequence[int], size: int) -> list[range]:
        """Places in `rows`, about `size` in each piece. No two pieces need the same keyframe."""
        keys = [self._keyframe(self.frames[row]) for row in rows]
        starts = {bisect_right(keys, keys[piece.start - 1]) for piece in even_pieces(len(rows), size)[1:]}
        return [range(*pair) for pair in pairwise(sorted({0, *starts, len(rows)}))]

    @cached_property
    def _index(self) -> VideoIndex:
        return index_of(self.stretch)

    def _keyframe(self, frame: int) -> int:
        """The place of the last one before it; -1 if there is none."""
        return bisect_right(self._index.keyframes, self._index.stamps[frame]) - 1

    def _decoded(self, frames: Sequence[int]) -> Iterator[Image]:
        index, reformatter = self._index, VideoReformatter()
        with opened(self.stretch.path) as (container, stream):
            stream.codec_context.options = dict(LIMITED)
            # Several pieces decode at once, which takes less work than sharing one among many threads.
            stream.codec_context.thread_count = 1
            packets: Iterable[Packet | None] = container.demux(stream)
            if frames and (place := self._keyframe(frames[0])) >= 0:
                key = index.keyframes[place]
                seek_before(container, stream, key * index.unit, self.stretch.fps)
                rest = dropwhile(lambda packet: packet.pts != key, container.demux(stream))
                av1 = stream.codec_context.codec.canonical_name == "av1"
                packets = _needed(rest, {index.stamps[frame] for frame in frames}) if av1 else rest
            decoded = (frame for packet in packets for frame in stream.decode(packet))
            counted = zip((stamp for stamp, _ in index.packets), decoded, strict=False)
            shown = counted if index.counted else ((frame.pts or 0, frame) for frame in decoded)
            for number in frames:
                wanted = index.stamps[number]
                stamp, frame = next((pair for pair in shown if pair[0] >= wanted), (None, None))
                if frame is None or stamp != wanted or frame.is_corrupt:
                    raise EpisodeError(f"frame {number} cannot be decoded from {self.stretch.path}")
                yield _in_rgb(frame, reformatter)

    def _in_front(self) -> int:
        """It takes every frame to tell, so the cache remembers."""
        if (states := self.rows.states() if self.rows else None) is None:
            return 0
        everything, cache = list(range(self.count())), JsonCache(cache_root() / "pairings")
        key = digest(self._index.digest(everything), states.tolist(), self.stretch.fps)
        if key not in cache:
            cache.put(key, [frames_in_front(thumbnails(self._decoded(everything)), states, self.stretch.fps)])
        if (found := cache.get(key)[0]) is None:
            raise EpisodeError(
                f"{self.stretch.path} has {self.count()} frames for the episode's {len(states)} rows, and "
                "neither its first nor its last move with the joints. Rows may have been cut out"
            )
        return found


def even_pieces(length: int, size: int) -> list[range]:
    count = max(-(-length // size), 1)
    return [range(length * at // count, length * (at + 1) // count) for at in range(count)]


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


def _in_rgb(frame: VideoFrame, reformatter: VideoReformatter) -> Image:
    """PyAV 15 heeds a frame's matrix and range only if the target's differ. RGB has no use for its own."""
    return reformatter.reformat(
        frame, format="rgb24", dst_colorspace=Colorspace.FCC, src_color_range=frame.color_range
    ).to_ndarray()


def decode_image(encoded: bytes | Path) -> Image:
    """A PNG or JPEG."""
    source = io.BytesIO(encoded) if isinstance(encoded, bytes) else str(encoded.resolve())
    try:
        with av.open(source, mode="r", options=LIMITED) as container:
            stream = container.streams.video[0]
            stream.codec_context.options = dict(LIMITED)
            return next(container.decode(stream)).to_ndarray(format="rgb24")
    except (av.FFmpegError, StopIteration, IndexError):
        if isinstance(encoded, Path):
            check_downloaded(encoded)
        raise EpisodeError(f"an image cannot be decoded, or has {TOO_LARGE}") from None
