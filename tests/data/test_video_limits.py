from fractions import Fraction

import av
import numpy as np
import pytest
import toy

from fdjax.data.formats import video_index
from fdjax.data.formats.video import VideoSpan, decode_image
from fdjax.data.formats.video_index import Stretch
from fdjax.errors import EpisodeError


def stamped(path, milliseconds):
    """Frame k has the grey level 20 k."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, {"preset": "veryfast"}, width=32, height=32)
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        for index, stamp in enumerate(milliseconds):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 20 * index, np.uint8), format="rgb24")
            frame.pts, frame.time_base = stamp, stream.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbers(path, length):
    return [
        round(frame.mean() / 20)
        for frame in VideoSpan(Stretch(path, 0, np.inf, length, 10)).read(range(length))
    ]


@pytest.mark.parametrize("length", [7, 8])
def test_a_dropped_frame_is_refused_though_there_are_enough_frames(tmp_path, length):
    path = stamped(tmp_path / "a.mp4", [0, 100, 200, 400, 500, 600, 700, 800])
    with pytest.raises(EpisodeError, match="skips a frame after row 2"):
        numbers(path, length)


def test_a_gap_after_the_last_row_and_a_wall_clocks_stamps_do_no_harm(tmp_path):
    assert numbers(stamped(tmp_path / "a.mp4", [0, 100, 200, 400, 500]), 3) == [0, 1, 2]
    assert numbers(stamped(tmp_path / "b.mp4", [0, 93, 210, 385, 480]), 5) == [0, 1, 2, 3, 4]


def test_thinned_rows_are_not_paired_with_the_start_of_a_faster_video(tmp_path):
    path = stamped(tmp_path / "a.mp4", range(0, 400, 50))
    assert numbers(path, 8) == list(range(8))
    assert numbers(path, 4) == [0, 2, 4, 6]


def test_frames_past_the_limit_are_refused(tmp_path, monkeypatch):
    path = stamped(tmp_path / "a.mp4", [0, 100])
    monkeypatch.setattr(video_index, "MAX_PIXELS", 1000)
    with pytest.raises(EpisodeError, match=r"32x32.*the limit"):
        numbers(path, 2)
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8192, 4097, "monob"
    with pytest.raises(EpisodeError, match="the limit"):
        decode_image(bytes(encoder.encode(av.VideoFrame(8192, 4097, "monob"))[0]))


@pytest.mark.parametrize("rows", [range(0, 20, 3), [1], [7, 8, 19], []])
def test_skipping_av1_packets_gives_the_frames_of_a_whole_decode(tmp_path, rows):
    frames = np.stack([np.tile(toy.view(np.array([3.0 * k, k])), (2, 2, 1)) for k in range(24)])
    toy.write_video(tmp_path / "a.mp4", frames, codec="libsvtav1", options={"g": "4", "preset": "12"})
    with av.open(str(tmp_path / "a.mp4")) as container:
        whole = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    span = VideoSpan(Stretch(tmp_path / "a.mp4", 0.3, np.inf, 20, 10))
    np.testing.assert_array_equal(list(span.read(rows)), [whole[3 + row] for row in rows])
    assert span.count() == 21
