import json
import shutil

import layouts
import pytest
import toy
from layouts import KEEP, camera

from fdjax.config.data import DataSettings
from fdjax.config.loading import load_settings
from fdjax.data.collection import gather
from fdjax.data.dataset import Dataset
from fdjax.data.demonstrations import policies, without_demonstrations
from fdjax.data.formats.curation import read_judgments, wrist_cameras
from fdjax.errors import UserError
from fdjax.storage.files import StorageError
from fdjax.storage.sources import open_source

COMMUNITY = load_settings("community").data
DOUBTS = [
    KEEP | {"verdict": "discard"},
    KEEP | {"verdict": "review"},
    KEEP | {"task_completion_visible": "partial"},
    None,
]


@pytest.fixture(scope="module")
def community(tmp_path_factory):
    folder = tmp_path_factory.mktemp("community")
    layouts.member(folder / "alice/pick", {"top": "wrist", "wrist": "front"}, [KEEP, *DOUBTS, KEEP])
    layouts.member(
        folder / "bob/pick", {"top": "top", "handeye": "unknown"}, [KEEP | {"overall_score": 5}] * 2
    )
    layouts.member(folder / "carol/far", {"wrist": "side"}, [KEEP])
    layouts.member(folder / "carol/two_arms", {"left": "wrist", "right": "wrist"}, [KEEP])
    for name, lost in (("dave/cut", "info.json"), ("dave/unjudged", "judgments.json")):
        (shutil.copytree(folder / "bob/pick", folder / name) / "meta" / lost).unlink()
    for name in ("notes/plan.txt", ".cache/huggingface/lock", "README.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
    return folder


def chosen(collection):
    return {group[0].dataset.name: [episode.meta.index for episode in group] for group in collection.groups}


def wrists(collection):
    return [group[0].dataset.view_key(*collection.views) for group in collection.groups]


@pytest.mark.parametrize("place", ["folder", "hub", "bucket"])
def test_a_collection_gives_its_judged_successes_and_accounts_for_the_rest(place, community, request):
    service = None if place == "folder" else request.getfixturevalue(place)
    collection = gather([service.put_folder("lab/all", community) if service else community], None, COMMUNITY)
    assert chosen(collection) == {"alice/pick": [0, 5], "bob/pick": [0, 1]}
    assert wrists(collection) == [camera("top"), camera("handeye")] and collection.nested
    expected = {
        ("alice/pick", 1): "verdict is discard",
        ("alice/pick", 2): "verdict is review",
        ("alice/pick", 3): "task_completion_visible is partial",
        ("alice/pick", 4): "no judgment",
        ("carol/far", None): "no wrist camera",
        ("carol/two_arms", None): "several wrist cameras: left, right",
        ("dave/cut", None): "meta/info.json is missing",
        ("dave/unjudged", None): "no judgments",
        ("notes", None): "no LeRobot dataset",
    }
    reasons = {(item.dataset, item.episode_index): item.reason for item in collection.left_out}
    assert reasons.keys() == expected.keys() and all(expected[key] in reasons[key] for key in expected)
    assert [item.dataset for item in collection.left_out if item.broken] == ["dave/cut"]
    assert not service or all("/meta/" in name for name in service.downloads)


def test_settings_and_episodes_narrow_or_widen_it(community):
    assert chosen(gather([community], "1,5", COMMUNITY)) == {"alice/pick": [5], "bob/pick": [1]}
    assert chosen(gather([community], None, DataSettings(min_judged_score=6))) == {"alice/pick": [0, 5]}
    everything = chosen(gather([community], iter([1]), DataSettings(use_judgments=False)))
    assert everything == {"alice/pick": [1], "bob/pick": [1], "dave/unjudged": [1]}
    with pytest.raises(UserError, match="No episode is left"):
        gather([community], "2", COMMUNITY)
    with pytest.raises(UserError, match=r"1 of 6 datasets cannot be read.*dave/cut"):
        gather([community], None, DataSettings(max_broken_share=0))


def test_named_datasets_get_their_own_wrists_and_names_and_their_faults_are_errors(community):
    both = gather([community / "alice/pick", community / "bob/pick"], None, DataSettings())
    assert list(chosen(both)) == ["alice/pick", "bob/pick"] and not both.nested
    assert wrists(both) == [camera("top"), camera("handeye")]
    alone = gather([community / "bob/pick"], None, DataSettings())
    assert (list(chosen(alone)), alone.views) == (["pick"], ("handeye",))
    with pytest.raises(UserError, match=r"info\.json is missing"):
        gather([community / "bob/pick", community / "dave/cut"], None, DataSettings())


def test_a_failing_network_leaves_no_dataset_out(community, bucket):
    location = bucket.put_folder("all", community)
    bucket.refuse = lambda method, name: name.startswith("all/bob/")
    with pytest.raises(StorageError, match="was refused"):
        gather([location], None, COMMUNITY)


def with_file(folder, name, content):
    (folder / "meta").mkdir(exist_ok=True)
    (folder / "meta" / name).write_text(json.dumps(content))
    return open_source(folder)


NO = {"verdict": "Keep", "task_completion_visible": "no"}


@pytest.mark.parametrize(
    "stored",
    [
        {"3": KEEP, "7": NO},
        {"model": "m", "episodes": {"episode_000003": KEEP, "episode_000007": NO}},
        [{"episode_index": 3, **KEEP}, {"episode_index": 7.0, **NO}],
        {"judgments": [{"episode_index": 3, "judgment": KEEP}, {"episode_index": 7, "judgment": NO}]},
        {"3": [KEEP, KEEP], "7": [KEEP, NO, KEEP]},
    ],
)
def test_judgments_are_read_in_any_plain_arrangement(stored, tmp_path):
    judgments = read_judgments(with_file(tmp_path, "judgments.json", stored))
    assert [index for index in range(10) if not judgments.objection(index)] == [3]


def test_a_score_may_be_text_and_a_missing_one_does_not_pass(tmp_path):
    stored = {
        index: KEEP | {"overall_score": score} for index, score in enumerate([7, "7.5", 6.9, None, "n/a"])
    }
    judgments = read_judgments(with_file(tmp_path, "judgments.json", stored))
    assert [index for index in stored if not judgments.objection(index, 7)] == [0, 1]


@pytest.mark.parametrize("stored", [[KEEP, KEEP], {}, None, {"3": {"score": 9}}])
def test_judgments_that_name_no_episode_or_no_verdict_are_refused(stored, tmp_path):
    with pytest.raises(UserError, match=r"judgments\.json"):
        read_judgments(with_file(tmp_path, "judgments.json", stored))


def test_camera_kinds_go_by_key_or_by_short_name(tmp_path):
    cameras = [camera("a"), camera("b")]
    for name in ("b", camera("b")):
        source = with_file(tmp_path, "camera_kinds.json", {"cameras": {name: {"kind": "Wrist"}}})
        assert wrist_cameras(source, cameras) == [camera("b")]
    with pytest.raises(UserError, match=r"cameras\.<name>\.kind"):
        wrist_cameras(with_file(tmp_path, "camera_kinds.json", {"b": "wrist"}), cameras)


def test_demonstrations_train_and_rollouts_are_judged(tmp_path):
    kinds = ["teleoperated", "act", "Teleoperated ", None]
    root = toy.write(
        tmp_path / "mixed", [toy.episode(0, 6)] * 4, extra=[{"policy_type": kind} for kind in kinds]
    )
    settings = load_settings("armnetbench").data
    assert chosen(gather([root], None, settings)) == {"mixed": [0, 2]}
    rollouts = without_demonstrations(Dataset(root, settings).episodes())
    assert [episode.meta.index for episode in rollouts] == [1, 3] and policies(rollouts) == ["act", ""]
    with pytest.raises(UserError, match="All of these episodes are demonstrations"):
        without_demonstrations(Dataset(root, settings).episodes("0,2"))
    for rule, message in (("policy_type=human", "They have: .*act"), ("policy=act", "no column 'policy'")):
        with pytest.raises(UserError, match=message):
            gather([root], None, DataSettings(demonstrations=rule))
    with pytest.raises(UserError, match="no column 'policy'"):
        policies(Dataset(root, DataSettings(policy_column="policy")).episodes())
