import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import toy
from huggingface_hub import constants
from layouts import camera

from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.errors import EpisodeError, UserError
from fdjax.storage.bucket import in_parallel
from fdjax.storage.sources import open_source


@pytest.fixture(scope="module")
def pick(tmp_path_factory):
    episodes = [toy.episode(seed, 6) for seed in range(3)]
    root = toy.write(tmp_path_factory.mktemp("data") / "pick", episodes, cameras=[toy.WRIST, camera("top")])
    toy.video_file(root, 2).unlink()
    return root


@pytest.fixture(params=["hub", "bucket"])
def service(request):
    return request.getfixturevalue(request.param)


def test_only_the_camera_and_episode_in_use_are_downloaded_and_only_once(service, pick):
    location = service.put_folder("alice/pick", pick)
    local = Dataset(pick, DataSettings()).episode(1)
    for _ in range(2):
        episode = Dataset(location, DataSettings()).episode(1)
        np.testing.assert_array_equal(episode.rows().actions, local.rows().actions)
        np.testing.assert_array_equal(*(list(item.images("wrist", [0, 5])) for item in (episode, local)))
    assert sorted(name.removeprefix("alice/pick/") for name in service.downloads) == [
        "data/chunk-000/episode_000001.parquet",
        "meta/episodes.jsonl",
        "meta/info.json",
        f"videos/chunk-000/{toy.WRIST}/episode_000001.mp4",
    ]
    with pytest.raises(EpisodeError, match=r"episode_000002\.mp4 is missing"):
        episode.dataset.episode(2).content("wrist")


def test_threads_share_one_download(service, pick):
    source = open_source(service.put_folder("alice/pick", pick))
    assert all(path.is_file() for path in in_parallel(source.fetch, ["meta/info.json"] * 8))
    assert len(service.downloads) == 1


def test_a_remote_folder_lists_like_a_local_one(service, tmp_path):
    names = ["a", "a-b/c", "a.b/c/d", "b/a b+é%.txt", *(f"b/many/{number}" for number in range(120))]
    for name in names:
        (tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / name).write_text(name, encoding="utf-8")
    local, remote = (
        open_source(tmp_path / "files"),
        open_source(service.put_folder("u/d", tmp_path / "files")),
    )
    assert remote.list() == sorted(names)
    for folder in ("", "a", "a.b", "b", "b/", "none"):
        assert remote.list(folder) == local.list(folder)
        assert list(map(list, remote.entries(folder))) == list(map(list, local.entries(folder)))
    assert remote.stamp("a-b/c").size == 5 and remote.stamp("b") is local.stamp("b") is None
    assert not service.downloads
    again = open_source(remote.child("b").location)
    assert again.fetch("a b+é%.txt").read_text(encoding="utf-8") == "b/a b+é%.txt"


def test_a_changed_file_is_fetched_again_and_a_deleted_one_is_gone(service, pick, tmp_path):
    before = open_source(service.put_folder("alice/pick", pick))
    assert before.fetch("meta/episodes.jsonl").is_file() and before.fetch("meta/info.json").is_file()
    changed = shutil.copytree(pick, tmp_path / "changed")
    (changed / "meta/info.json").write_text((pick / "meta/info.json").read_text().replace("10", "20"))
    (changed / "meta/episodes.jsonl").unlink()
    getattr(service, "objects", {}).clear()
    after = open_source(service.put_folder("alice/pick", changed))
    assert after.stamp("meta/info.json") != before.stamp("meta/info.json")
    assert after.fetch("meta/info.json").read_text() == (changed / "meta/info.json").read_text()
    assert not after.fetch("meta/episodes.jsonl").exists()


def test_what_came_from_the_hub_opens_without_it(hub, pick, monkeypatch):
    Dataset(hub.put_folder("alice/pick", pick), DataSettings()).episode(0).rows()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    dataset = Dataset("alice/pick", DataSettings())
    assert dataset.name == "alice/pick" and len(dataset.episode(0).rows().actions) == 6
    with pytest.raises(UserError, match=r"Cannot fetch data/.*000001\.parquet of alice/pick") as caught:
        dataset.episode(1).rows()
    assert not isinstance(caught.value, EpisodeError)
    with pytest.raises(UserError, match="bob/pick: there is no such folder, and the hub cannot be asked"):
        open_source("bob/pick")


@pytest.mark.parametrize(
    ("typed", "message", "asks"),
    [
        ("data/pik", "data/pik is not a dataset: there is no such folder.*hf://data/pik", False),
        ("./alice/pick", "there is no such folder", False),
        ("pik", "there is no such folder", False),
        ("dta/demos/pick", "there is no such folder", False),
        ("data/file", "it is a file", False),
        ("s3://lab/pick", "Give a folder, a hub id", False),
        ("dta/pick", "dta/pick: there is no such folder, and the hub has no such dataset", True),
        ("alice/pick@v9", "no such branch", True),
        ("hf://alice/pick/more", "there are no files in it", True),
        ("gs://lab/pik", "gs://lab/pik is not a dataset: there are no files in it", False),
        ("gs://labb/pick", "there is no bucket labb", False),
    ],
)
def test_a_mistyped_location_is_explained(typed, message, asks, hub, bucket, pick, tmp_path, monkeypatch):
    hub.put_folder("alice/pick", pick)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/file").touch()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        open_source(typed)
    assert bool(hub.requests) == asks


@pytest.mark.parametrize(
    "typed", ["alice/pick/", "alice/pick@main", "hf://alice/pick", "hf://datasets/alice/pick"]
)
def test_a_hub_id_has_several_spellings(typed, hub, pick):
    hub.put_folder("alice/pick", pick)
    assert open_source(typed).stamp("meta/info.json")


def test_an_id_is_read_where_and_as_lerobot_reads_it(hub, pick, tmp_path):
    (tmp_path / "moved on").mkdir()
    (tmp_path / "moved on/README.md").touch()
    hub.put_folder("alice/pick", tmp_path / "moved on")
    hub.put_folder("alice/pick", pick, tag="v2.1")
    assert open_source("alice/pick").stamp("meta/info.json")
    assert open_source("alice/pick@main").list() == ["README.md"]
    recorded = shutil.copytree(pick, Path(os.environ["HF_LEROBOT_HOME"], "alice/pick"))
    asked = hub.requests
    assert open_source("alice/pick").location == str(recorded.resolve()) and hub.requests == asked
    assert open_source("hf://alice/pick").location == "hf://alice/pick"


def test_a_limit_on_the_rate_is_waited_out(hub, pick, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.put_folder("alice/pick", pick)
    hub.refusals = 3
    source = open_source("alice/pick")
    hub.refusals = 3
    assert source.fetch("meta/info.json").is_file()
    hub.refusals = 1000
    with pytest.raises(UserError, match="Cannot fetch meta/episodes"):
        source.fetch("meta/episodes.jsonl")
