"""Single frames as JPEG files."""

import av

from fdjax.data.formats.video import Image


def encode_jpeg(image: Image, side: int) -> bytes:
    """Shrunk, where need be, so that its longer side is `side`."""
    scale = min(side / max(image.shape[:2]), 1)
    codec = av.CodecContext.create("mjpeg", "w")
    assert isinstance(codec, av.VideoCodecContext)
    codec.height, codec.width = (max(round(scale * length), 1) for length in image.shape[:2])
    codec.pix_fmt, codec.qmax = "yuvj444p", 4
    frame = av.VideoFrame.from_ndarray(image, format="rgb24")
    return bytes(
        codec.encode(frame.reformat(codec.width, codec.height, codec.pix_fmt, interpolation="AREA"))[0]
    )
