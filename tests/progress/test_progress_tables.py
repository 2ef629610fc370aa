"""`fdjax progress label`, on tables as people save them."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fdjax
from fdjax.cli.main import main
from fdjax.errors import UserError

TABLE = """\
episode_index,task,success,stage,distance,note
0,stack,1,0,0.4,
0,stack,1,0,0.25,near
0,stack,1,1,0.3,
0,stack,1,1,0.1,
1,stack,0,0,0.25,
1,stack,0,1,0.3,
1,stack,0,0,0.5,dropped
"""
PROGRESS = [0.25, 0.5, 0.75, 1, 0.5, 0.75, 0.25]
HEADER, *LINES = TABLE.splitlines()


def label(tmp_path, text, out="out.csv", *options):
    (tmp_path / "in.csv").write_bytes(text.encode())
    return main(["progress", "label", str(tmp_path / "in.csv"), "--out", str(tmp_path / out), *options])


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_file_is_the_table_with_progress(tmp_path):
    assert label(tmp_path, TABLE) == 0
    found = rows(tmp_path / "out.csv")
    assert [float(row.pop("progress")) for row in found] == PROGRESS
    assert found == rows(tmp_path / "in.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRollouts of May\r\n\r\n" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("episode_index", "Episode Index"),
        TABLE.replace("stack,1", " stack ,TRUE").replace("stack,0,1", "stack,no,1.0"),
        TABLE.replace("stack", "Stack.", 1).replace(",0,0.", ",reach,0.").replace("reach", "Reach", 1),
        TABLE.replace("\n", ",,\n").replace("0.25", "2.5E-01"),
    ],
)
def test_a_spreadsheets_spelling_changes_nothing(tmp_path, text):
    assert label(tmp_path, text) == 0
    assert [float(row["progress"]) for row in rows(tmp_path / "out.csv")] == PROGRESS


def test_a_table_that_was_sorted_is_read_by_frame_index(tmp_path):
    numbered = [f"{line},{frame}" for line, frame in zip(LINES, [0, 1, 2, 3, 0, 1, 2], strict=True)]
    assert label(tmp_path, "\n".join([f"{HEADER},frame_index", *reversed(numbered)])) == 0
    assert [float(row["progress"]) for row in rows(tmp_path / "out.csv")] == PROGRESS[::-1]


def test_parquet_keeps_its_types_and_a_formula_stays_text(tmp_path):
    assert label(tmp_path, TABLE.replace("near", "=1+1").replace("dropped", "-0.5"), "typed.parquet") == 0
    table = pq.read_table(tmp_path / "typed.parquet")
    assert (table["episode_index"].type, table["distance"].type) == (pa.int64(), pa.float64())
    for out in ("again.parquet", "again.csv"):
        assert main(["progress", "label", str(tmp_path / "typed.parquet"), "--out", str(tmp_path / out)]) == 0
    assert pq.read_table(tmp_path / "again.parquet") == table
    assert [row["note"] for row in rows(tmp_path / "again.csv") if row["note"]] == ["'=1+1", "-0.5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("1,stack,0,1", "1,stack,0,lift"), "Stage 'lift' of task 'stack'"),
        (TABLE.replace("0.1", "nan"), "line 5: distance is 'nan'"),
        (TABLE.replace("0.1", "1e999"), "line 5: distance"),
        (TABLE.replace("0.1", '"1,250"'), "line 5: the comma"),
        (TABLE.replace("1,1,0.1", "0,1,0.1"), "line 5: success is False"),
        (TABLE.replace("1,1,0.1", "1,,0.1"), "line 5: stage is empty"),
        (TABLE.replace("stage", "phase"), "no header row"),
        (HEADER, "no rows"),
    ],
)
def test_a_bad_table_gets_one_message_and_no_file(tmp_path, capsys, text, message):
    assert label(tmp_path, text) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_only_an_earlier_result_is_replaced(tmp_path):
    (tmp_path / "notes.csv").write_text("my notes")
    assert [label(tmp_path, TABLE, out) for out in ("out.csv", "out.csv", "notes.csv", "in.csv")] == [
        0,
        0,
        2,
        2,
    ]
    assert (tmp_path / "notes.csv").read_text() == "my notes"


def test_decimal_commas_do_not_stand_beside_the_new_columns_points(tmp_path):
    text = (
        "episode_index;task;success;stage;distance\n0;pick, then place;1;a;0,3\n0;pick, then place;1;a;0,25\n"
    )
    label(tmp_path, text)
    written = [(row["task"], row["distance"], row["progress"]) for row in rows(tmp_path / "out.csv")]
    assert written == [("pick, then place", "0.3", "0.5"), ("pick, then place", "0.25", "1.0")]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_result_is_replaced_only_while_it_is_unedited(tmp_path, suffix):
    table, out = tmp_path / "stages.csv", tmp_path / f"progress{suffix}"
    for last in (0.1, 0.2):
        table.write_text(f"episode_index,task,success,stage,distance\n0,a,1,go,0.5\n0,a,1,go,{last}\n")
        fdjax.label_progress(table, out)
    if suffix == ".csv":
        out.write_text(out.read_text().replace("1.0", "0.9"))
    else:
        pq.write_table(pq.read_table(out).append_column("note", [["mine", ""]]), out)
    edited = out.read_bytes()
    with pytest.raises(UserError, match="it has been edited"):
        fdjax.label_progress(table, out)
    assert out.read_bytes() == edited
