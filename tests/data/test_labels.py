import pytest
import toy

from fdjax.config.data import DataSettings
from fdjax.data.episodes import Dataset
from fdjax.data.labels import Label, read_labels
from fdjax.errors import UserError


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    root = toy.write(tmp_path_factory.mktemp("labels") / "data", [toy.episode(0, 10)] * 2)
    return Dataset(root, DataSettings()).episodes()


@pytest.mark.parametrize(
    "text",
    [
        "episode_index,success,onset_frame\n0,1,\n1,0,4\n",
        "\ufeffEpisode Index;Success;Onset Frame\r\n0;TRUE;\r\n;;\r\n1;FALSE;4,0\r\n",
        "Rollouts of Monday\n\nsuccess\tepisode_index\tonset_frame\n yes \t0.0\tn/a\nFailure\t1\t4\n\n",
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, episodes, text):
    (tmp_path / "labels.csv").write_text(text, newline="")
    assert read_labels(episodes, tmp_path / "labels.csv") == {0: Label(True), 1: Label(False, 4)}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1\n1,maybe", "line 3: success is 'maybe'"),
        ("0,1\n1,", "line 3: success is ''"),
        ("0,1\n0,1", "line 3: episode 0 is labelled twice"),
        ("0,1\n7,1", "line 3: the dataset has no episode 7"),
        ("0,1", r"no label for 1 of the episodes, such as \[1\]"),
    ],
)
def test_a_doubtful_row_is_never_a_success(tmp_path, episodes, rows, message):
    (tmp_path / "labels.csv").write_text(f"episode_index,success\n{rows}")
    with pytest.raises(UserError, match=message):
        read_labels(episodes, tmp_path / "labels.csv")
