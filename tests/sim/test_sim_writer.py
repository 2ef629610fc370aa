"""The LeRobot v3.0 writer."""

import json

import av
import numpy as np
import pytest

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import Label
from fdjax.data.writing import video_files
from fdjax.data.writing.lerobot import write_dataset
from fdjax.errors import UserError

CAMERA = "observation.images.wrist"
EPISODES = (range(0, 5), range(5, 9), range(9, 16))


def dataset(out):
    return write_dataset(out, fps=30, joints=["a.pos", "b.pos"], robot_type="test")


def add(writer, numbers, pictures=None):
    """Each row's number is in its joints and in its picture's brightness."""
    states = np.array([[number, -number] for number in numbers], float)
    video = [np.full((64, 96, 3), 15 * number, np.uint8) for number in pictures or numbers]
    writer.add("count", states, states + 1, {CAMERA: video}, Label(success=True))


@pytest.mark.parametrize(("file_mb", "files"), [(200, 1), (0, 3)])
def test_every_row_keeps_its_picture(tmp_path, monkeypatch, capfd, file_mb, files):
    monkeypatch.setattr(video_files, "VIDEO_FILE_MB", file_mb)
    with dataset(tmp_path / "out") as writer:
        for numbers in EPISODES:
            add(writer, numbers)
    assert capfd.readouterr().err == ""
    assert len(list(tmp_path.rglob("*.mp4"))) == files
    for episode, numbers in zip(Dataset(tmp_path / "out", DataSettings()).episodes(), EPISODES, strict=True):
        assert episode.rows().states[:, 0].tolist() == list(numbers)
        assert [round(image.mean() / 15) for image in episode.images("wrist", range(len(numbers)))] == list(
            numbers
        )
    statistics = json.loads((tmp_path / "out" / "meta" / "stats.json").read_text())
    assert statistics["action"]["mean"] == [8.5, -6.5]
    assert np.shape(statistics[CAMERA]["std"]) == (3, 1, 1)


def test_the_video_is_lerobots_default(tmp_path):
    with dataset(tmp_path) as writer:
        add(writer, range(5))
        add(writer, range(4))
    with av.open(str(next(tmp_path.rglob("*.mp4")))) as video:
        codec = video.streams.video[0].codec_context
        assert (codec.codec.canonical_name, codec.pix_fmt) == ("av1", "yuv420p")
        assert [packet.is_keyframe for packet in video.demux() if packet.size] == [1, 0, 1, 0, 1, 1, 0, 1, 0]


def test_an_interruption_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), dataset(tmp_path / "out") as writer:
        add(writer, range(4))
        assert not (tmp_path / "out").exists()
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("out", [".", "notes.txt", "notes.txt/inside"])
def test_nothing_is_overwritten(tmp_path, out):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="another"), dataset(tmp_path / out):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_too_few_pictures_are_refused(tmp_path):
    with pytest.raises(ValueError, match="pictures"), dataset(tmp_path / "out") as writer:
        add(writer, range(4), pictures=range(3))
