"""What real LeRobot datasets do, and what reading them must give."""

import json
import os
import shutil
from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
import wild
from wild import DATA, EPISODES, FROM, LENGTH, TO, VIDEO, numbers_of, opened, shown

from fdjax.config.data import DataSettings
from fdjax.data.formats import lerobot_metadata, protocol
from fdjax.data.robot import describe_robot
from fdjax.errors import EpisodeError, UserError


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return wild.write_v3(tmp_path_factory.mktemp("wild") / "clean")


@pytest.fixture
def root(tmp_path, clean):
    return shutil.copytree(clean, tmp_path / "data")


def assert_aligned(root, places=(0, 1, 2), **settings):
    episodes = opened(root, **settings).episodes()
    for place in places:
        rows = episodes[place].rows()
        assert shown(episodes[place]) == rows.states[:, 0].tolist() == numbers_of(place)
        assert (rows.actions[:, 0] - 0.5).tolist() == numbers_of(place)
        assert rows.frame_index.tolist() == list(range(LENGTH))


def assert_broken(root, index, message):
    episode = opened(root).episode(index)
    with pytest.raises(EpisodeError, match=message):
        episode.rows()
        shown(episode)


def test_frames_left_by_a_recorded_again_take_are_ignored(tmp_path):
    takes = [[*numbers_of(0), 35, 36, 37], numbers_of(1), [*numbers_of(2), 38]]
    assert_aligned(wild.write_v3(tmp_path / "data", takes=takes))


@pytest.mark.parametrize("claimed_end", [1.4, 1.6, None])
def test_a_short_video_spoils_its_episode_alone(tmp_path, claimed_end):
    root = wild.write_v3(tmp_path / "data", takes=[numbers_of(0), numbers_of(1)[:-2], numbers_of(2)])
    wild.edit_episode(root, 1, {TO: claimed_end})
    assert_broken(root, 1, "6 frames for the episode's 8 rows")
    assert_aligned(root, [0, 2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({FROM: 9.0, TO: 9.8}, r"wrist.*no frame at 9\.000"),
        ({FROM: 2.0, TO: 2.8}, "wrist.*4 frames"),
        ({FROM: None}, "lacks videos/.*wrist/from_timestamp"),
        ({FROM: float("nan")}, "nan for videos/.*wrist"),
        ({f"videos/{toy.WRIST}/file_index": 4}, r"wrist.*file-004\.mp4 is missing"),
        ({"length": 7}, "8 of its rows, but meta/ says 7"),
        ({"length": 10**12}, "limits are 1 and 1,000,000"),
        ({"data/file_index": None}, "lacks data/file_index"),
    ],
)
def test_a_wrong_entry_spoils_its_episode_alone(root, changes, message):
    wild.edit_episode(root, 2, changes)
    assert_broken(root, 2, message)
    assert_aligned(root, [0, 1])


def test_episodes_that_share_a_video_without_offsets_never_get_the_same_frames(root):
    wild.edit(root / EPISODES, wild.without(FROM, TO))
    for index in range(3):
        assert_broken(root, index, r"starts both it and episode . at 0\.000 s")


def test_a_copy_may_point_at_the_frames_of_its_original(root):
    rows = pq.read_table(root / DATA).to_pylist()
    wild.save(root / DATA, rows[: 2 * LENGTH] + [row | {"episode_index": 2} for row in rows[:LENGTH]])
    wild.edit_episode(root, 2, {FROM: 0.0, TO: 0.8})
    first, _, copy = opened(root).episodes()
    assert (copy.content("wrist"), shown(copy)) == (first.content("wrist"), numbers_of(0))


@pytest.mark.parametrize("pointers", [[0, 0, 1], [0, 0, 0], [1, 0, 7], [0, 2, 2]])
def test_rows_are_found_despite_wrong_pointers_and_ranges(root, pointers):
    rows = pq.read_table(root / DATA).to_pylist()
    wild.save(root / DATA, rows[:LENGTH])
    wild.save(root / DATA.replace("file-000", "file-001"), rows[LENGTH:])
    for index, pointer in enumerate(pointers):
        wild.edit_episode(root, index, {"data/file_index": pointer, "dataset_from_index": 3})
    assert_aligned(root)


def test_stray_files_are_not_read(root):
    for name in ("file-001", "backup"):
        stray = shutil.copy(root / DATA, root / f"data/chunk-000/{name}.parquet")
        wild.edit(stray, lambda row: row | {"observation.state": [0.0, 0.0]})
    assert_aligned(root)


def test_ids_with_gaps_are_keys(tmp_path):
    root = wild.write_v3(tmp_path / "data", ids=(1, 4, 1200))
    assert_aligned(root)
    assert shown(opened(root).episodes("4")[0]) == numbers_of(1)


@pytest.mark.parametrize("name", [DATA, VIDEO])
@pytest.mark.parametrize("damage", ["cut", "empty", "missing"])
def test_a_damaged_file_is_named(root, name, damage):
    assert_aligned(root, [0])
    if damage == "missing":
        (root / name).unlink()
    else:
        os.truncate(root / name, 600 if damage == "cut" else 0)
    assert_broken(root, 1, name)


def test_an_episode_list_without_a_footer_is_named(root):
    os.truncate(root / EPISODES, 600)
    with pytest.raises(UserError, match=EPISODES):
        opened(root)


@pytest.mark.parametrize(
    "change",
    [
        lambda row: row | {name: float(row[name]) for name in ("index", "frame_index", "episode_index")},
        lambda row: row | {name: [row[name]] for name in ("frame_index", "episode_index")},
        wild.without("index", "frame_index", "timestamp"),
        lambda row: row | {"timestamp": 1.7e9 + 0.13 * row["index"]},
    ],
    ids=["doubles", "lists of one", "no indices", "wall clock"],
)
def test_odd_index_columns_are_read(root, change):
    wild.edit(root / DATA, change)
    assert_aligned(root)


def test_shuffled_rows_are_put_in_order_and_missing_ones_are_noticed(root):
    rows = pq.read_table(root / DATA).to_pylist()
    np.random.default_rng(0).shuffle(rows)
    wild.save(root / DATA, rows, row_group_size=7)
    assert_aligned(root)
    wild.edit(root / DATA, lambda row: row | {"frame_index": 9} if row["index"] == 12 else row)
    assert_broken(root, 1, "skips or repeats")


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, ()), ({"motors": ["a", "b"]}, ("a", "b")), ({"b": 1, "a": 0}, ("a", "b")), (["joints"], ())],
)
def test_odd_declarations_are_read_and_geometry_comes_from_the_pixels(root, names, expected):
    def change(info):
        info["codebase_version"] = "3.0"
        info["features"]["action"]["names"] = names
        info["features"][toy.WRIST] |= {"shape": [3, 480, 640], "info": {"video.codec": "av1"}}
        info["features"]["note"] = {"dtype": "string", "shape": None}

    toy.edit_info(root, change)
    assert_aligned(root)
    assert opened(root).action_names == expected
    assert next(opened(root).episode(0).images("wrist", [0])).shape == (32, 48, 3)


@pytest.mark.parametrize("codec", ["libsvtav1", "libx265", "mpeg4"])
def test_every_codec_at_a_fractional_rate(root, codec):
    rate = Fraction(30000, 1001)
    options = {"g": "2", "b": "2M", "x265-params": "log-level=none"} if codec != "libsvtav1" else {"g": "2"}
    pictures = np.tile(wild.frames(range(3 * LENGTH)), (1, 2, 2, 1))
    toy.write_video(root / VIDEO, pictures, rate, codec, options)
    toy.edit_info(root, lambda info: info.update(fps=29.97))
    wild.edit(
        root / EPISODES,
        lambda row: row | {key: float(np.float32(row[key] * 10 / rate)) for key in (FROM, TO)},
    )
    assert_aligned(root)


def test_statistics_are_computed_afresh_and_floored(root):
    (root / "meta/stats.json").write_text('{"observation.state": {"mean": [NaN, 1e9], "std": [0, 0]}}')
    wild.edit(root / DATA, lambda row: row | {"observation.state": [row["index"], 5.0]})
    robot = describe_robot(opened(root).episodes(), DataSettings(), 2)
    assert robot.state_mean == pytest.approx((11.5, 5))
    assert min(robot.state_scale) > 1


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([np.nan, 0.0], "action in .*file-000.parquet is not finite at row 3"),
        ([1e300, 0.0], "not finite at row 3"),
        ([None, 0.0], "not finite at row 3"),
        (None, "does not hold 2 numbers"),
        ([1.0], "does not hold 2 numbers"),
    ],
)
def test_a_row_without_proper_numbers_spoils_its_episode_alone(root, cell, message):
    wild.edit(root / DATA, lambda row: row | {"action": cell} if row["index"] == 11 else row)
    assert_broken(root, 1, message)
    assert_aligned(root, [0, 2])


@pytest.mark.parametrize(
    "columns", ["command.arm, command.gripper", "command.*", ["command.arm", "command.g*"]]
)
def test_split_columns_give_what_one_column_would(root, clean, columns):
    wild.add_column(root, "command.gripper", lambda row: row["action"][1])
    wild.add_column(root, "command.arm", lambda row: row["action"][:1], names=["pan"])
    toy.edit_info(root, lambda info: info["features"].pop("action"))
    with pytest.raises(UserError, match=r"no column 'action'.*command\.arm \[1\].*--data\.action_column"):
        opened(root)
    dataset = opened(root, action_column=columns)
    assert dataset.action_names == ("pan", "gripper")
    assert dataset.episode(1).fingerprint([]) == opened(clean).episode(1).fingerprint([])


@pytest.mark.parametrize("key", ["image", "video.ego"])
def test_images_in_parquet_and_beside_it_under_other_names(root, key):
    def cell(row):
        image = wild.encoded(wild.frames([row["index"]])[0], "JPEG" if row["index"] % 2 else "PNG")
        if row["index"] == 9:
            (root / "images").mkdir()
            (root / "images/9.jpg").write_bytes(image)
            return {"bytes": None, "path": "images/9.jpg"}
        return {"bytes": b"no image" if row["index"] == 18 else image, "path": "/gone.png"}

    wild.add_column(root, key, cell, "image", [3, 32, 48])
    episodes = opened(root).episodes()
    assert shown(episodes[1], key.removeprefix("video.")) == numbers_of(1)
    with pytest.raises(EpisodeError, match=f"row 2 of {key} in {DATA}"):
        shown(episodes[2], key)


@pytest.mark.parametrize(
    "change",
    [
        lambda row: wild.without("length")(row) | {"num_frames": LENGTH},
        wild.without("length"),
        lambda row: {name: float(value) if isinstance(value, int) else value for name, value in row.items()},
    ],
    ids=["num_frames", "ranges alone", "doubles"],
)
def test_home_made_episode_lists_are_read(root, change):
    wild.edit(root / EPISODES, change)
    assert_aligned(root)


def test_what_no_entry_gives_is_named(root):
    wild.edit(root / EPISODES, wild.without("length", "dataset_to_index"))
    with pytest.raises(UserError, match="lacks length"):
        opened(root)


def test_an_episode_listed_twice_counts_once_unless_the_entries_disagree(root):
    entries = pq.read_table(root / EPISODES).to_pylist()
    wild.save(root / EPISODES.replace("file-000", "file-001"), [entries[0], entries[1] | {"length": 5}])
    assert len(opened(root).episodes()) == 3
    assert_broken(root, 1, "lists it twice, differently")
    assert_aligned(root, [0, 2])


@pytest.mark.parametrize("table", [None, EPISODES, "meta/episodes.parquet"])
def test_version_3_over_one_file_per_episode(tmp_path, table):
    root = toy.write(tmp_path / "data", [toy.episode(seed, 6) for seed in range(2)])
    expected = [(item.fingerprint([]), item.content("wrist")) for item in opened(root).episodes()]
    toy.edit_info(
        root,
        lambda info: info.update(
            codebase_version=3.0, data_path=info["data_path"].replace("episode_chunk", "chunk_index")
        ),
    )
    wild.edit(toy.data_file(root, 1), wild.without("episode_index"))
    if table:
        wild.save(root / table, list(map(json.loads, (root / "meta/episodes.jsonl").read_text().split("\n"))))
        (root / "meta/episodes.jsonl").unlink()
    assert [(item.fingerprint([]), item.content("wrist")) for item in opened(root).episodes()] == expected


@pytest.mark.parametrize("text_column", ["task", "__index_level_0__"])
def test_tasks_given_only_by_number_are_looked_up(root, text_column):
    wild.edit(root / EPISODES, wild.without("tasks"))
    wild.add_column(root, "task_index", lambda row: row["episode_index"] % 2, "int64")
    wild.save(
        root / "meta/tasks.parquet",
        [{"task_index": 1, text_column: "b"}, {"task_index": 0, text_column: "a"}],
    )
    assert [episode.meta.task for episode in opened(root).episodes()] == ["a", "b", "a"]


def test_depth_is_never_the_default(root):
    def change(info):
        info["features"]["observation.images.cam2"] = {"dtype": "video"}
        info["features"][toy.WRIST]["info"] = {"video.is_depth_map": True}

    toy.edit_info(root, change)
    assert opened(root).default_camera() == "observation.images.cam2"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"storage_format": "lance", "data_path": None}, "lance"),
        ({"codebase_version": "v1.6"}, "Convert it"),
        ({"fps": 0}, "fps is 0"),
        ({"data_path": "data/{shard}.parquet"}, "data_path .* cannot be filled in"),
        ({"padding": " " * 10_000_000}, "over 10 MB"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(root, changes, message):
    toy.edit_info(root, lambda info: info.update(changes))
    with pytest.raises(UserError, match=message):
        opened(root)


def test_episode_lists_past_the_limits_are_refused(root, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_metadata, "MAX_EPISODE_LIST_MB", 1)
    wild.edit_episode(root, 0, {"tasks": ["a" * 1_100_000]})
    with pytest.raises(UserError, match="unpacks to over 1 MB"):
        opened(root)
    monkeypatch.setattr(protocol, "MAX_EPISODES", 1)
    for folder in (root, toy.write(tmp_path / "v2", [toy.episode(0, 4)] * 2)):
        with pytest.raises(UserError, match="more than 1 episodes"):
            opened(folder)


def test_each_part_of_a_large_file_is_decoded_once(root, monkeypatch):
    wild.edit(root / DATA, lambda row: row)
    calls, decode = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *a, **k: calls.append(a[2]) or decode(*a, **k)
    )
    assert_aligned(root)
    assert sorted(calls) == [["action"], ["frame_index"], ["observation.state"], ["timestamp"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda root: wild.edit(root / DATA, lambda row: row | {"action": [0.0, 0.0]}),
        lambda root: toy.write_video(root / VIDEO, wild.frames(range(30))),
        lambda root: wild.edit_episode(root, 1, {FROM: 0.7}),
        lambda root: toy.edit_info(root, lambda info: info.update(fps=20)),
    ],
    ids=["rows", "video", "offset", "rate"],
)
def test_a_stamp_changes_with_whatever_the_episode_is_read_from(root, change):
    before = [episode.stamp(["wrist"]) for episode in opened(root).episodes()]
    assert len(set(before)) == 3
    assert opened(root).episode(1).stamp(["wrist"]) == before[1]
    assert opened(root, action_column="observation.state").episode(1).stamp(["wrist"]) != before[1]
    change(root)
    assert opened(root).episode(1).stamp(["wrist"]) != before[1]


def test_vectors_come_from_a_column_or_a_side_file_without_any_camera(root):
    wild.add_column(root, "hidden", lambda row: [[row["index"]] * 3] * 2, shape=[2, 3])
    toy.edit_info(root, lambda info: info["features"].pop(toy.WRIST))
    (root / "features/side").mkdir(parents=True)
    for index, length in enumerate([LENGTH, LENGTH - 1]):
        np.save(root / f"features/side/episode_{index:06d}.npy", np.arange(length))
    first, second, third = opened(root).episodes()
    np.testing.assert_array_equal(second.vectors("hidden"), np.repeat(numbers_of(1), 6).reshape(-1, 6))
    np.testing.assert_array_equal(first.vectors("side"), np.arange(LENGTH)[:, None])
    for episode, message in ((second, "8 rows"), (third, "is missing")):
        with pytest.raises(EpisodeError, match=message):
            episode.vectors("side")
    with pytest.raises(UserError, match="neither a column 'other'"):
        first.dataset.check_vectors("other")
