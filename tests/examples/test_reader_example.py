"""examples/aloha_reader.py, used as from outside the package."""

import io
import json

import h5py
import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
import toy
from outside import EXAMPLES

import fdjax
from fdjax.cli.main import main

EXAMPLE = EXAMPLES / "aloha_reader.py"
READER = {"data.reader": "aloha_reader:AlohaReader"}
CAMERA = "cam_right_wrist"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)


def jpeg(frame):
    """As cv2.imencode, which takes its input for BGR."""
    PIL.Image.fromarray(frame[..., ::-1]).save(encoded := io.BytesIO(), "JPEG", quality=95)
    return np.frombuffer(encoded.getvalue(), np.uint8)


def write(folder, items, compress=False):
    folder.mkdir(parents=True)
    for index, item in enumerate(items):
        frames = item.frames
        if compress:
            frames = np.stack([np.pad(data, (0, 4000 - len(data))) for data in map(jpeg, frames)])
        with h5py.File(folder / f"episode_{index}.hdf5", "w") as file:
            file.attrs["compress"] = compress
            file["observations/qpos"], file["action"] = item.states.astype(float), item.actions
            file[f"observations/images/{CAMERA}"] = frames
    return folder


def recorded(count, length=100):
    return [toy.episode(seed, length, fps=50) for seed in range(count)]


def test_compressed_frames_keep_their_colours(tmp_path):
    (item,) = recorded(1)
    (episode,) = fdjax.Dataset.open(write(tmp_path / "data", [item], compress=True), READER)
    np.testing.assert_allclose(list(episode.images("wrist", [0, 70])), item.frames[[0, 70]], atol=15)


def test_inspect_blames_each_broken_file_on_its_episode(tmp_path, capsys):
    folder = write(tmp_path / "data", recorded(6), compress=True)
    (folder / "episode_0.hdf5").write_bytes((folder / "episode_0.hdf5").read_bytes()[:3000])
    with h5py.File(folder / "episode_2.hdf5", "r+") as file:
        del file["observations/qpos"]
    with h5py.File(folder / "episode_3.hdf5", "r+") as file:
        file[f"observations/images/{CAMERA}"][50] = 0
    main(["inspect", str(folder), "--json", "--plugin", str(EXAMPLE), "--data.reader", READER["data.reader"]])
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["fps"], found["usable"]) == ("ALOHA HDF5", 50, 3)
    assert [item["episode_index"] for item in found["problems"] if item["severity"] == "error"] == [0, 2, 3]


def test_a_collection_can_mix_it_with_lerobot(tmp_path):
    write(tmp_path / "all/aloha", recorded(2))
    toy.write(tmp_path / "all/lerobot", [toy.episode(seed) for seed in range(2)])
    found = fdjax.inspect(tmp_path / "all", overrides=READER, plugins=[EXAMPLE])
    assert [(part.format, part.fit) for part in found.datasets] == [
        ("ALOHA HDF5", True),
        ("LeRobot v2.1", True),
    ]


def test_a_run_trained_on_hdf5_scores_it_as_it_scores_arrays_and_lerobot(tmp_path, tiny):
    items = recorded(6)
    folder = write(tmp_path / "hdf5", items)
    short = tiny | READER | {"vae_train.steps": 5, "train.steps": 5, "augment.relit_copies": 0}
    run = fdjax.train(folder, tmp_path / "run", overrides=short)
    with pytest.raises(fdjax.UserError, match="--plugin aloha_reader"):
        fdjax.Run.open(run.folder)

    def scores(dataset):
        fdjax.score(run, dataset, tmp_path / "scores.parquet")
        return pq.read_table(tmp_path / "scores.parquet")["score"].to_numpy()

    def in_memory(dataset):
        return fdjax.Dataset.from_arrays(toy.arrays(dataset), dataset.info.fps)

    held = [
        {"images": {CAMERA: item.frames}, "states": item.states, "actions": item.actions} for item in items
    ]
    from_files = scores(folder)
    assert np.isfinite(from_files).all() and np.ptp(from_files) > 0
    np.testing.assert_array_equal(scores(fdjax.Dataset.from_arrays(held, 50)), from_files)
    held[0]["images"][CAMERA][40:] //= 2
    assert not np.array_equal(scores(fdjax.Dataset.from_arrays(held, 50)), from_files)
    lerobot = toy.write(tmp_path / "lerobot", items[1:3], fps=50, cameras=[f"observation.images.{CAMERA}"])
    np.testing.assert_array_equal(scores(in_memory(fdjax.Dataset.open(lerobot))), scores(lerobot))
