import json
import os
import shutil

import numpy as np
import pytest
import toy
import wild
from PIL import Image

from fdjax.cli.main import main
from fdjax.commands.inspect import inspect
from fdjax.data.episodes import Rows
from fdjax.data.formats.thumbnails import thumbnails
from fdjax.data.inspection.camera_survey import survey

TOP = "observation.images.top"


def fixed_view(item):
    """A still scene, in which only a small arm moves."""
    frames = np.repeat(item.frames[:1], len(item.frames), axis=0)
    for frame, (x, y) in zip(frames, item.states.astype(int), strict=True):
        frame[y - 4 : y + 4, x - 4 : x + 4] = 255
    return frames


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The camera named top is the one on the arm."""
    items = [toy.episode(seed, 20) for seed in range(4)]
    labels = [{"success": seed != 3} for seed in range(4)]
    root = toy.write(tmp_path_factory.mktemp("inspect") / "clean", items, cameras=("side", TOP), extra=labels)
    for index, item in enumerate(items):
        toy.write_video(toy.video_file(root, index, "side"), fixed_view(item))
    return root


@pytest.fixture
def root(tmp_path, clean):
    return shutil.copytree(clean, tmp_path / "data")


def problems(result):
    return [(item.severity, item.episode_index, item.message) for item in result.problems]


def test_a_clean_dataset_is_described(clean, capsys):
    assert main(["inspect", str(clean), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [result[name] for name in ("episodes", "frames", "fps", "cameras", "problems", "fit")] == [
        4,
        80,
        10,
        ["side", TOP],
        [],
        True,
    ]
    assert {key: view["moves_with_arm"] for key, view in result["views"].items()} == {
        "side": False,
        TOP: True,
    }
    assert "--camera top" in result["verdict"]
    assert result["labels"] == {"source": "success", "successes": 3, "failures": 1, "onsets": 0}
    pans = np.concatenate([toy.episode(seed, 20).actions[:, 0] for seed in range(4)])
    assert result["actions"][0] == {
        "name": "pan.pos",
        "low": pans.min(),
        "high": pans.max(),
        "kind": "absolute",
    }


def test_every_damaged_file_is_named_with_its_episode(root, capsys):
    os.truncate(toy.data_file(root, 1), 300)
    toy.video_file(root, 1, TOP).unlink()
    toy.write_video(toy.video_file(root, 2, "side"), toy.episode(2, 15).frames)
    result = inspect(root)
    expected = [
        (1, toy.data_file(root, 1)),
        (1, toy.video_file(root, 1, TOP)),
        (2, toy.video_file(root, 2, "side")),
    ]
    assert [(item.episode_index, root / item.file) for item in result.problems] == expected
    assert (result.usable, result.fit) == (3, False)
    assert inspect(root, episodes="0,2", overrides={"data.cameras": "top"}).fit
    assert main(["inspect", str(root)]) == 0
    shown = capsys.readouterr().out
    assert all(str(file) in shown for _, file in expected)


def test_duplicates_black_cameras_and_repeated_frames_are_reported(tmp_path):
    items = [toy.episode(seed, 20) for seed in (0, 0, 0, 1, 2)]
    items[2].frames = items[2].frames[..., ::-1].copy()
    items[3].frames[:] = 0
    items[4].frames = np.repeat(items[4].frames[::2], 2, axis=0)
    result = inspect(toy.write(tmp_path / "data", items))
    expected = ["duplicate of episode 0", "same actions and states as episode 0", "black", "repeated frames"]
    warnings = [problem for problem in problems(result) if problem[0] == "warning"]
    for index, (problem, words) in enumerate(zip(warnings, expected, strict=True), start=1):
        assert problem[1] == index and words in problem[2]
    assert [problem[1] for problem in problems(result) if problem[0] == "error"] == [3, 4]


def test_an_arm_at_rest_is_no_stalled_camera():
    item = toy.episode(0, 20)
    rows = [0] * 60 + list(range(20))
    pictures, table = thumbnails(item.frames), Rows(np.arange(20), item.actions, item.states).at(rows)
    assert survey(pictures[rows], table, 10).repeated == 0
    assert survey(pictures[[0] * 80], table, 10).repeated == 1


def test_other_column_names_do_not_stop_the_inspection(root):
    toy.edit_info(root, lambda info: info["features"].update(actions=info["features"].pop("action")))
    result = inspect(root, quick=True)
    assert (
        "no column 'action' with numbers. It has: observation.state [2], actions [2]"
        in problems(result)[0][2]
    )
    assert (result.fit, result.views[TOP].readable) == (False, 4)


def test_what_is_handled_is_noted(tmp_path):
    root = wild.write_v3(tmp_path / "data", takes=[range(11), wild.numbers_of(1), wild.numbers_of(2)])
    wild.edit(
        root / wild.DATA, lambda row: row | dict.fromkeys(("action", "observation.state"), (row["index"], 1))
    )
    toy.edit_info(root, lambda info: info.update(total_episodes=5))
    result = inspect(root)
    for words in ("episodes (0) a video is longer", "never move: tilt.pos", "copies of the states"):
        assert words in " ".join(result.notes)
    assert "counts 5 episodes, but 3 are listed" in result.problems[0].message


def test_a_split_that_repeats_another_is_reported(tmp_path):
    result = inspect(wild.write_rlds(tmp_path))
    assert (result.episodes, result.fps) == (3, None)
    assert "1 of the 2 episodes in the split val are duplicates" in result.problems[0].message


def test_a_collection_is_summed_up_despite_a_dataset_that_does_not_open(tmp_path, clean, capsys):
    for name in ("ann/first", "ann/second", "bob/lance"):
        shutil.copytree(clean, tmp_path / name)
    kinds = {"cameras": {"top": {"kind": "wrist"}, "side": {"kind": "side"}}}
    judgments = [
        {"episode_index": index, "verdict": verdict, "task_completion_visible": "yes"}
        for index, verdict in enumerate(["keep", "keep", "discard", "keep"])
    ]
    (tmp_path / "ann/first/meta/camera_kinds.json").write_text(json.dumps(kinds))
    (tmp_path / "ann/first/meta/judgments.json").write_text(json.dumps(judgments))
    toy.edit_info(tmp_path / "bob/lance", lambda info: info.update(storage_format="lance"))
    result = inspect(tmp_path, episodes=iter([0, 1]))
    assert (result.episodes, result.frames, result.fps) == (4, 80, 10)
    assert [(item.dataset, item.episode_index) for item in result.problems] == [
        ("bob/lance", None),
        ("ann/second", 0),
        ("ann/second", 1),
    ]
    assert "duplicate of episode 1 of ann/first" in result.problems[-1].message
    assert main(["inspect", str(tmp_path), "--quick"]) == 0
    shown = capsys.readouterr().out
    assert "ann/second: Not fit to train on: it has no wrist camera" in shown
    assert "1 of 3 datasets are fit to train on, and training takes 2 of their episodes" in shown


def test_the_contact_sheet_shows_the_frames_and_replaces_only_its_own_kind(tmp_path, root, capsys):
    toy.video_file(root, 1, TOP).unlink()
    command = ["inspect", str(root), "--episodes", "0:2", "--camera", "top", "--contact-sheet"]
    for _ in range(2):
        assert main([*command, str(tmp_path / "sheet.png")]) == 0
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (2 * 162, 6 * 192, 3)
    np.testing.assert_allclose(
        sheet[18 + 72, 5 * 192 + 72], toy.episode(0, 20).frames[-1, 28, 28, ::-1][[0, 2, 1]], atol=12
    )
    Image.new("RGB", (4, 4)).save(tmp_path / "photo.png")
    for path, words in (
        (tmp_path / "photo.png", "not a contact sheet"),
        (root / "sheet.png", "inside the dataset"),
    ):
        assert main([*command, str(path)]) == 2
        assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "episodes", "moving", "words"),
    [
        ("cr5-banana", "0:2", ["observation.images.top"], ""),
        ("piper-v30", None, [toy.WRIST], ""),
        ("pusht-images-v30", "0", [], ""),
        ("gr1-v20", "1", [], "episode_000001.parquet is missing"),
        ("bridge-rlds", None, [], "25 of the 25 episodes in the split val"),
    ],
)
@pytest.mark.slow
def test_public_datasets(real_data, name, episodes, moving, words):
    result = inspect(real_data / name, episodes=episodes)
    assert [key for key, view in result.views.items() if view.moves_with_arm] == moving
    assert words in result.problems[0].message if words else not result.problems
