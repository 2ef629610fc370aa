"""Each row gets its own frame, or the episode is refused by name."""

from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
import wild
from hypothesis import given
from hypothesis import strategies as st
from wild import DATA, EPISODES, FROM, LENGTH, TO, VIDEO, numbers_of, opened, shown

from fdjax.data.formats.video import VideoSpan
from fdjax.data.formats.video_index import Stretch
from fdjax.errors import EpisodeError, UserError

ALL = [numbers_of(place) for place in range(3)]


@pytest.fixture
def root(tmp_path):
    return wild.write_v3(tmp_path / "data")


def pairs(root):
    episodes = opened(root).episodes()
    assert [shown(each) for each in episodes] == [each.rows().states[:, 0].tolist() for each in episodes]
    return [shown(each) for each in episodes]


def encode(path, frames, rate=10, first=0, options=None):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(
            "libx264", rate, {"crf": "8", "x264-params": "cpu-independent=1"} | (options or {})
        )
        stream.height, stream.width = frames.shape[1:3]
        for number, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = first + number, 1 / Fraction(rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


@pytest.mark.parametrize("cut", [{0, 1, 2}, {3, 4}, {0, 5, 7}])
@pytest.mark.parametrize("evidence", ["frame_index", "timestamp"])
def test_rows_that_were_cut_keep_their_frames(root, cut, evidence):
    rows = [row for row in pq.read_table(root / DATA).to_pylist() if row["frame_index"] not in cut]
    length = LENGTH - len(cut)
    for place, row in enumerate(rows):
        row |= (
            {"timestamp": place % length / 10}
            if evidence == "frame_index"
            else {"frame_index": place % length}
        )
    wild.save(root / DATA, rows)
    wild.edit(root / EPISODES, lambda row: row | {"length": length})
    assert pairs(root)[1] == [number for number in numbers_of(1) if number % LENGTH not in cut]


def test_numbers_that_count_through_the_dataset_say_nothing(root):
    wild.edit(root / DATA, lambda row: row | {"frame_index": row["index"], "timestamp": row["index"] / 10})
    assert pairs(root) == ALL


def test_a_faster_video_is_paired_by_time_unless_it_lasts_longer(root):
    encode(root / VIDEO, wild.frames(np.arange(3 * LENGTH).repeat(3)), 30)
    assert pairs(root) == ALL
    wild.edit_episode(root, 0, {TO: 1.6})
    wild.edit_episode(root, 1, {FROM: 1.6})
    wild.edit_episode(root, 2, {FROM: 2.3})
    with pytest.raises(EpisodeError, match="48 frames at 30 fps for 8 rows"):
        shown(opened(root).episode(0))


@pytest.mark.parametrize("stated_from_zero", [True, False])
def test_a_shared_video_whose_first_stamp_is_not_zero(root, stated_from_zero):
    encode(root / VIDEO, wild.frames(range(3 * LENGTH)), first=3)
    if not stated_from_zero:
        wild.edit(root / EPISODES, lambda row: row | {key: row[key] + 0.3 for key in (FROM, TO)})
    assert pairs(root) == ALL


@pytest.mark.parametrize("by_frames", [True, False])
def test_a_long_shared_video_at_29_97(tmp_path, by_frames):
    rate, path = Fraction(30000, 1001), tmp_path / "long.mp4"
    encode(path, wild.frames(np.arange(2430) % 40), rate, options={"preset": "ultrafast", "g": "10"})
    per_frame = 1 / 30 if by_frames else float(1 / rate)
    span = VideoSpan(Stretch(path, 2310 * per_frame, 2370 * per_frame, 60, 30, (0, 2430 * per_frame)))
    assert [round((image.mean() - 10) / 6) for image in span.read([0, 59])] == [2310 % 40, 2369 % 40]


def test_an_end_that_is_the_last_frames_time(root):
    wild.edit(root / EPISODES, lambda row: row | {TO: row[TO] - 0.1})
    assert pairs(root) == ALL


def test_avi_with_b_frames(root):
    encode((root / VIDEO).with_suffix(".avi"), wild.frames(range(3 * LENGTH)), options={"g": "6", "bf": "2"})
    toy.edit_info(root, lambda info: info.update(video_path=info["video_path"].replace(".mp4", ".avi")))
    assert pairs(root) == ALL


@pytest.mark.parametrize(
    ("matrix", "span", "colour"), [(1, 1, [196, 106, 40]), (1, 2, [186, 107, 49]), (5, 1, [188, 100, 44])]
)
def test_a_videos_colour_tags_are_heeded(tmp_path, matrix, span, colour):
    planes = np.repeat([120, 90, 170], [32, 8, 8])[:, None].repeat(32, axis=1).astype(np.uint8)
    with av.open(str(tmp_path / "tagged.mp4"), "w") as file:
        stream = file.add_stream("libx264", 10, {"crf": "0"})
        stream.height, stream.width = 32, 32
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, span
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")), *stream.encode()])
    (image,) = VideoSpan(Stretch(tmp_path / "tagged.mp4", 0, np.inf, 1, 10)).read([0])
    np.testing.assert_allclose(image[16, 16], colour, atol=2)


@pytest.mark.parametrize(
    "spare", ["foreign in front", "foreign behind", "own in front", "own behind", "own at both ends"]
)
def test_the_motion_tells_where_spare_frames_are(tmp_path, spare):
    whole, foreign = toy.episode(3, 100), toy.episode(4).frames[:8]
    kept = {"own in front": slice(8, None), "own behind": slice(-8), "own at both ends": slice(9, -9)}.get(
        spare, slice(None)
    )
    episode = toy.Toy(whole.states[kept], whole.actions[kept], whole.frames[kept])
    frames = {"foreign in front": [foreign, whole.frames], "foreign behind": [whole.frames, foreign]}.get(
        spare, [whole.frames]
    )
    root = toy.write(tmp_path / "data", [episode])
    toy.write_video(toy.video_file(root, 0), np.concatenate(frames))
    images = opened(root).episode(0).images("wrist", range(len(episode.frames)))
    if spare == "own at both ends":
        with pytest.raises(EpisodeError, match="neither its first nor its last move with the joints"):
            next(images)
    else:
        assert np.abs(np.stack(list(images)).astype(int) - episode.frames).mean() < 4


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("videos"), wild.frames(range(40))
    for name, options in {
        "open": {"g": "7", "bf": "3", "x264-params": "open-gop=1"},
        "one": {"g": "99"},
    }.items():
        encode(folder / f"{name}.mp4", frames, options=options)
    toy.write_video(folder / "av1.mp4", np.tile(frames, (1, 2, 2, 1)), codec="libsvtav1", options={"g": "2"})
    return sorted(folder.iterdir())


@given(st.integers(0, 2), st.integers(0, 12), st.integers(1, 3), st.integers(1, 12))
def test_pieces_cover_the_rows_and_each_decodes_alone(videos, video, first, stride, size):
    span, rows = VideoSpan(Stretch(videos[video], first / 10, first / 10 + 2.5, 25, 10)), range(0, 25, stride)
    pieces = [rows[piece.start : piece.stop] for piece in span.pieces(rows, size)]
    numbers = [round((image.mean() - 10) / 6) for piece in pieces for image in span.read(piece)]
    assert numbers == [first + row for row in rows]
    assert len(pieces) == 1 or videos[video].stem != "one"


def test_the_list_of_episodes_may_have_any_name_and_a_crash_beside_it(root, caplog):
    (root / EPISODES).rename((root / EPISODES).with_name("episodes.parquet"))
    (root / EPISODES).write_bytes(b"PAR1" + bytes(200))
    assert pairs(root) == ALL
    assert f"{EPISODES} of {root} is not a whole parquet file" in caplog.text


@pytest.mark.parametrize("name", [DATA, VIDEO, EPISODES, "meta/info.json"])
def test_a_git_lfs_pointer_is_called_one(root, name):
    (root / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        pairs(root)
