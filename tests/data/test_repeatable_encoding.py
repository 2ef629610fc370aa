"""The same frames give the same bytes, whatever the encoder finds in the memory that it is given."""

import numpy as np
import pytest
import toy

from fdjax.data.writing.preview import encode_preview
from fdjax.data.writing.stills import encode_jpeg
from fdjax.data.writing.video_files import VideoFiles


def toy_video(frames, folder):
    toy.write_video(folder / "toy.mp4", frames)
    return (folder / "toy.mp4").read_bytes()


def preview(frames, folder):
    return encode_preview([frames], 10, 64, 20).mp4


def dataset_video(frames, folder):
    files = VideoFiles(folder, "wrist", 10, 30)
    files.append(frames[:8], 8)
    files.close()
    return next(folder.rglob("file-000.mp4")).read_bytes()


def still(frames, folder):
    return encode_jpeg(frames[0], 50)


@pytest.mark.parametrize("encode", [toy_video, preview, dataset_video, still])
def test_encoding_does_not_depend_on_what_the_heap_held(tmp_path, encode):
    frames, random, results = toy.episode(0).frames, np.random.default_rng(0), set()
    if encode is not toy_video:
        frames = np.pad(frames, [(0, 0), (4, 4), (4, 4), (0, 0)], "reflect")
    for _ in range(12):
        litter = [random.bytes(size) for size in random.integers(100, 100_000, 60)]
        del litter
        results.add(encode(frames, tmp_path))
    assert len(results) == 1
