"""fdjax's reader and its scores files, against the real LeRobot."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from wild import opened

from fdjax.data.writing.lerobot_scores import FrameValues, LeRobotScores

pytestmark = pytest.mark.lerobot

NAMES = ("numbered-v30", "piper-v30")
ROWS = np.arange(21, 50, 3)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory, real_data):
    folder = tmp_path_factory.mktemp("lerobot")
    roots = [shutil.copytree(real_data / name, folder / name) for name in NAMES]
    roots[0].chmod(0o755)
    dataset = opened(roots[0])
    for name, ids in (("early", "0,2"), ("late", "5")):
        values = [
            FrameValues(item, ROWS, {"score": item.rows().states[ROWS, 0], "alarm": ROWS > 40})
            for item in dataset.episodes(ids)
        ]
        LeRobotScores(dataset, name, "local/sample").write(values, {"run": "test"})
    python = Path(os.environ["FDJAX_TEST_LEROBOT"]) / "bin/python"
    script = Path(__file__).with_name("read_with_lerobot.py")
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HOME": str(folder / "home"),
        "OMP_NUM_THREADS": "1",
    }
    command = [python, "-I", script, folder / "found.npz", "local/sample", *roots]
    subprocess.run(command, env=os.environ | offline, check=True, timeout=900)
    return np.load(folder / "found.npz")


@pytest.mark.parametrize("name", NAMES)
def test_frames_states_and_actions_equal_those_of_lerobots_reader(theirs, real_data, name):
    dataset = opened(real_data / name)
    episodes = dataset.episodes()
    rows = [episode.rows() for episode in episodes]
    ours = {
        "episode_index": [[item.meta.index] * item.meta.length for item in episodes],
        "frame_index": [item.frame_index for item in rows],
        "action": [item.actions for item in rows],
        "observation.state": [item.states for item in rows],
    } | {
        key: [list(item.images(key, range(item.meta.length))) for item in episodes] for key in dataset.cameras
    }
    assert len(dataset.cameras) == 2
    for key, parts in ours.items():
        assert np.array_equal(np.concatenate(parts), theirs[f"{name}/{key}"]), key


def test_lerobot_merges_and_loads_the_scores_at_their_frames(theirs):
    owners, numbers = theirs["numbered-v30/episode_index"], theirs["numbered-v30/observation.state"][:, 0]
    for episode in (0, 2, 5):
        score, alarm = (theirs[f"numbered-v30/scores/{episode}/{column}"] for column in ("score", "alarm"))
        np.testing.assert_array_equal(np.flatnonzero(np.isfinite(score)), ROWS)
        np.testing.assert_array_equal(score[ROWS], numbers[owners == episode][ROWS])
        np.testing.assert_array_equal(alarm[ROWS], ROWS > 40)
    assert "numbered-v30/scores/1/score" not in theirs
