import numpy as np
import openpyxl
import pytest
import toy
import wild

from fdjax.config.data import DataSettings
from fdjax.config.loading import load_settings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import Label, own_label, read_labels
from fdjax.errors import UserError


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    root = toy.write(tmp_path_factory.mktemp("labels") / "data", [toy.episode(0, 10)] * 2)
    return Dataset(root, DataSettings()).episodes()


@pytest.mark.parametrize(
    "text",
    [
        "episode_index,success,onset_frame\n0,1,\n1,0,4\n",
        "episode_index,success,onset_frame\n0E+00,1.00E+00,\n1E+00,0E+00,4.0E+00\n",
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
        ("0,1\n1.2E+03,1", "line 3: episode_index is '1.2E"),
        ("0,1\n0,1", "line 3: episode 0 is labelled twice"),
        ("0,1\n7,1", "line 3: the dataset has no episode 7"),
        ("0,", "no label for 2 of 2 episodes"),
    ],
)
def test_a_doubtful_row_is_never_a_success(tmp_path, episodes, rows, message):
    (tmp_path / "labels.csv").write_text(f"episode_index,success\n{rows}")
    with pytest.raises(UserError, match=message):
        read_labels(episodes, tmp_path / "labels.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("mode", ["glissé", "Würfel fällt 5 € hin", "¿±°?"])
def test_labels_and_settings_in_any_usual_encoding(tmp_path, episodes, encoding, mode):
    (tmp_path / "labels.csv").write_text(
        f"Episode,Success,Onset,Mode\r\n0,1,,\r\n1,0,4,{mode}", encoding, newline=""
    )
    assert read_labels(episodes, tmp_path / "labels.csv") == {0: Label(True), 1: Label(False, 4, mode=mode)}
    (tmp_path / "settings.yaml").write_text(f"# {mode}\ndata:\n  split: {mode}", encoding)
    assert load_settings(tmp_path / "settings.yaml").data.split == mode


def test_an_onset_in_other_units_is_not_dropped(tmp_path, episodes):
    (tmp_path / "labels.csv").write_text("episode_index,success,onset_seconds\n0,1,\n1,0,4")
    with pytest.raises(UserError, match=r"onset_seconds.*under onset_frame"):
        read_labels(episodes, tmp_path / "labels.csv")


def test_a_workbook(tmp_path, episodes):
    book = openpyxl.Workbook()
    for row in (["Monday"], [], ["episode_index", "success", "onset_frame"], [0, True], [1.0, False, 4]):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(episodes, tmp_path / "labels.xlsx") == {0: Label(True), 1: Label(False, 4)}
    (tmp_path / "labels.xlsx").write_text("episode_index,success")
    with pytest.raises(UserError, match="as a workbook"):
        read_labels(episodes, tmp_path / "labels.xlsx")


def test_a_quote_in_the_title_and_short_rows_do_no_harm(tmp_path, episodes):
    (tmp_path / "labels.csv").write_text('"Run 3, 12 in\nepisode_index,success,mode\n0,Success\n1,no,slip,\n')
    assert read_labels(episodes, tmp_path / "labels.csv") == {0: Label(True), 1: Label(False, mode="slip")}


@pytest.fixture
def root(tmp_path):
    return wild.write_v3(tmp_path / "data")


def outcomes(root):
    labels = read_labels(wild.opened(root).episodes(), None)
    return labels and [label.success for label in labels.values()]


def test_only_the_successful_class_is_a_success(root):
    classes = ["successful", "suboptimal", "failure"]
    wild.edit(root / wild.EPISODES, lambda row: row | {"success_class": classes[row["episode_index"]]})
    assert outcomes(root) == [True, False, False]
    assert own_label(wild.opened(root).episode(1)).mode == "suboptimal"
    wild.edit(root / wild.EPISODES, lambda row: row | {"success": 1})
    with pytest.raises(UserError, match=r"episode 2 of .*success_class is 'failure'"):
        outcomes(root)


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        ("next.success", lambda row: row["index"] in (7, 20), [True, False, True]),
        ("next.success", lambda row: [float(row["index"] == 23)], [False, False, True]),
        ("next.success", lambda row: False, None),
        ("is_episode_successful", lambda row: row["episode_index"] == 1, [False, True, False]),
        ("is_episode_successful", lambda row: False, [False] * 3),
        ("next.done", lambda row: row["frame_index"] == 7, None),
    ],
)
def test_labels_in_the_rows(root, column, value, expected):
    wild.add_column(root, column, value, "bool")
    assert outcomes(root) == expected


@pytest.mark.parametrize("cell", [None, float("nan"), 0.5])
def test_a_doubtful_cell_in_the_rows_is_never_a_success(root, cell):
    wild.add_column(root, "next.success", lambda row: cell if row["index"] == 10 else 1.0)
    with pytest.raises(UserError, match="Row 2 of episode 1"):
        outcomes(root)


def test_an_episode_whose_rows_are_broken_is_no_success_and_stops_nothing(root):
    wild.add_column(root, "is_episode_successful", lambda row: True, "bool")
    wild.edit_episode(root, 1, {"length": 5})
    assert outcomes(root) == [True, False, True]


@pytest.mark.parametrize(
    "given",
    [
        {0: True, 1: False},
        {np.int64(0): np.True_, np.int32(1): np.float32(0)},
        {"0": 1, "1": "False"},
        {0: Label(True), 1: np.array(False)},
    ],
)
def test_a_mapping_stands_for_a_file(episodes, given):
    assert read_labels(episodes, given) == {0: Label(True), 1: Label(False)}


@pytest.mark.parametrize("rows", ["0,1,", "0,1,\n1,,", "0,1,a person\n1,1,Model"])
def test_an_episode_may_have_no_label_and_a_models_verdict_is_none(tmp_path, episodes, rows):
    (tmp_path / "labels.csv").write_text(f"episode_index,success,labelled_by\n{rows}")
    assert read_labels(episodes, tmp_path / "labels.csv") == {0: Label(True)}


def test_a_mapping_keeps_the_details_of_a_label(episodes):
    failure = Label(False, 4, "grasp", "slip")
    assert read_labels(episodes[1:], {0: True, 1: failure}) == {1: failure}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "^the mapping of labels has no label for 2 of 2"),
        ({0: True, 1: True, 7: True}, r"^labels\[7\]: the dataset has no episode 7"),
        ({0: True, 1: float("nan")}, r"^labels\[1\]: success is 'nan'"),
        ({0: True, 1: 0.5}, r"success is '0\.5'"),
        ({0: True, 1: True, "1": False}, "labelled twice"),
        ({0: True, 1: Label(True, 3)}, "a success has onset_frame 3"),
        ({0: True, 1: Label(False, 10)}, "past the episode's 10 frames"),
        ([True, False], "labels are a list"),
    ],
)
def test_a_mapping_is_checked_as_a_file_is(episodes, given, message):
    with pytest.raises(UserError, match=message):
        read_labels(episodes, given)
