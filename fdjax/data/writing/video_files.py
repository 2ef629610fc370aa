"""Writing one camera's videos of a LeRobot v3.0 dataset."""

import io
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from jaxtyping import Float

from fdjax.data.formats.video import Image

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_PER_CHUNK = 1000
VIDEO_FILE_MB = 200

_PIXELS_PER_EPISODE = 2000


class VideoFiles:
    """One camera's files. As in LeRobot, each episode is encoded alone and then joined to those before it."""

    def __init__(self, root: Path, key: str, fps: int, crf: int) -> None:
        self._root, self._key, self._fps, self._crf = root, key, fps, crf
        self._container: OutputContainer | None = None
        self._shape: tuple[int, ...] = ()
        self._files = self._frames = self._bytes = 0
        self.pixels: list[Float[np.ndarray, "pixel 3"]] = []
        """A sample from each episode, from 0 to 1."""

    def append(self, images: Iterable[Image], length: int) -> dict[str, float]:
        """Where the episode now lies, as the episodes table names it."""
        video = np.stack(list(images))
        self._shape = self._shape or video.shape[1:]
        if video.shape != (length, *self._shape):
            raise ValueError(
                f"{self._key} has pictures of shape {video.shape}, not {(length, *self._shape)}."
            )
        pixels = video.reshape(-1, 3)
        self.pixels.append(
            pixels[np.random.default_rng(0).integers(len(pixels), size=_PIXELS_PER_EPISODE)] / 255
        )
        if self._bytes > VIDEO_FILE_MB * 2**20:
            self.close()
            self._files, self._frames, self._bytes = self._files + 1, 0, 0
        chunk, file = divmod(self._files, FILES_PER_CHUNK)
        # Under root, SVT-AV1 gives the thread that calls it real-time priority for good.
        with ThreadPoolExecutor(1) as disposable:
            encoded = disposable.submit(self._encode, video).result()
        with av.open(encoded, "r") as episode:
            source = episode.streams.video[0]
            if self._container is None:
                path = self._root / VIDEO_PATH.format(video_key=self._key, chunk_index=chunk, file_index=file)
                path.parent.mkdir(parents=True, exist_ok=True)
                self._container = av.open(str(path), "w")
                self._container.add_stream_from_template(source, opaque=True).time_base = source.time_base
            for packet in episode.demux(source):
                if packet.pts is not None:
                    packet.pts = packet.dts = packet.pts + round(
                        self._frames / (self._fps * packet.time_base)
                    )
                    packet.stream = self._container.streams.video[0]
                    self._bytes += packet.size
                    self._container.mux(packet)
        self._frames += length
        start, stop = (self._frames - length) / self._fps, self._frames / self._fps
        return {"chunk_index": chunk, "file_index": file, "from_timestamp": start, "to_timestamp": stop}

    def feature(self) -> dict[str, Any]:
        height, width, channels = self._shape
        video: dict[str, object] = {"height": height, "width": width, "channels": channels, "fps": self._fps}
        video |= {"codec": "av1", "pix_fmt": "yuv420p", "is_depth_map": False}
        return {
            "dtype": "video",
            "shape": self._shape,
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in video.items()} | {"has_audio": False},
        }

    def close(self) -> None:
        container, self._container = self._container, None
        if container is not None:
            container.close()

    def _encode(self, video: Iterable[Image]) -> io.BytesIO:
        # SVT-AV1 writes to stderr itself, past FFmpeg's logging. Level 1 keeps only its errors.
        os.environ.setdefault("SVT_LOG", "1")
        options = {"g": "2", "crf": str(self._crf), "preset": "12", "svtav1-params": "lp=1"}
        encoded = io.BytesIO()
        with av.open(encoded, "w", format="mp4") as container:
            stream = container.add_stream("libsvtav1", self._fps, options)
            assert isinstance(stream, av.VideoStream)
            stream.height, stream.width, stream.pix_fmt = self._shape[0], self._shape[1], "yuv420p"
            for image in video:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
            container.mux(stream.encode())
        encoded.seek(0)
        return encoded
