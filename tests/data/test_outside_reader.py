"""The readers here are named as a user's would be, by this module's name."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import fdjax
from fdjax import Dataset, DatasetInfo, EpisodeError, EpisodeMeta, Feature, UserError
from fdjax.config.loading import load_settings


class Npz(fdjax.Reader):
    """The least that a reader can be: its frames are a column."""

    @classmethod
    def recognises(cls, source):
        return "0.npz" in source.entries()[1]

    def __init__(self, source, settings):
        super().__init__(source, settings)
        joints = {name: Feature(shape=(2,)) for name in ("action", "observation.state")}
        self.info = DatasetInfo(fps=10, features=joints | {"wrist": Feature(dtype="image")})
        self.ids = np.arange(1)

    def meta(self, index):
        return EpisodeMeta(index, np.int64(4))

    def table(self, meta, columns):
        with np.load(self.source.fetch(f"{meta.index}.npz")) as file:
            return dict(file)


class Unfinished(fdjax.Reader):
    pass


class Undescribed(Npz):
    def __init__(self, source, settings):
        pass


class Crashing(Npz):
    def __init__(self, source, settings):
        raise KeyError("fps")


class EveryFrame(Npz):
    def frames(self, meta, camera, rows):
        return super().frames(meta, camera, range(meta.length))


def episode(folder, reader="Npz", **changes):
    frames = np.arange(4, dtype=np.uint8).repeat(8 * 8 * 3).reshape(4, 8, 8, 3)
    columns = {"action": np.ones((4, 2), ">f8"), "observation.state": np.ones((4, 2)), "wrist": frames}
    np.savez(folder / "0.npz", **columns | changes)
    return Dataset.open(folder, {"data.reader": f"{__name__}:{reader}"}).episode(0)


def test_a_reader_needs_only_a_table_of_arrays(tmp_path):
    read = episode(tmp_path)
    before = read.stamp(["wrist"])
    assert (read.dataset.reader.format, read.rows().frame_index.tolist()) == ("Npz", [0, 1, 2, 3])
    assert [image.max() for image in read.images("wrist", [1, 3])] == [1, 3]
    assert episode(tmp_path, more=np.ones(4)).stamp(["wrist"]) != before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": np.ones((3, 2))}, "3 rows, not 4"),
        ({"action": np.ones((4, 3))}, "2 numbers in every row"),
        ({"wrist": np.ones((4, 8, 8, 3))}, "not uint8"),
        ({"wrist": np.ones((3, 8, 8, 3), np.uint8)}, "Npz cannot read wrist"),
        ({"reader": "EveryFrame"}, "more frames"),
    ],
)
def test_what_a_reader_gives_is_checked(tmp_path, changes, message):
    read = episode(tmp_path, **changes)
    with pytest.raises(EpisodeError, match=message):
        read.rows()
        list(read.images("wrist", [1, 3]))


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        ("Unfinished", "it lacks meta, recognises, table"),
        ("Undescribed", r"must call super\(\).__init__"),
        ("Crashing", r"Crashing cannot open .*KeyError"),
        ("Absent", "has no class or function Absent"),
    ],
)
def test_a_wrong_reader_is_named(tmp_path, reader, message):
    with pytest.raises(UserError, match=message):
        episode(tmp_path, reader)


def test_the_setting_is_checked_without_an_import():
    assert load_settings("small", {"data.reader": "not.installed:Name"}).data.reader == "not.installed:Name"
    with pytest.raises(UserError, match="auto, lerobot, rlds, or give your own"):
        load_settings("small", {"data.reader": "hdf5"})


def test_an_edit_of_the_reader_changes_the_stamp(tmp_path):
    (tmp_path / "data").mkdir()
    episode(tmp_path / "data")
    code = "import fdjax, numpy as np\nfrom fdjax import DatasetInfo, EpisodeMeta, Feature\n"
    code += inspect.getsource(Npz)
    opened = "fdjax.Dataset.open(sys.argv[1], {'data.reader': 'mine:Npz'}, plugins=sys.argv[2])"
    command = [sys.executable, "-c", f"import fdjax, sys; print({opened}.episode(0).stamp(['wrist']))"]
    stamps = []
    for edit in ("", "", "SCALE = 2"):
        (tmp_path / "mine.py").write_text(code + edit)
        stamps.append(subprocess.check_output([*command, tmp_path / "data", tmp_path / "mine.py"]))
    assert stamps[0] == stamps[1] != stamps[2]
