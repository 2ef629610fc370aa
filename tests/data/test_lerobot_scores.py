import numpy as np
import pyarrow.parquet as pq
import pytest
import toy
import wild

from fdjax.data.writing.lerobot_scores import FrameValues, LeRobotScores
from fdjax.errors import UserError


@pytest.fixture
def dataset(tmp_path):
    return wild.opened(wild.write_v3(tmp_path / "ann/data"))


def test_rows_are_keyed_as_lerobot_keys_them_and_a_failed_write_loses_nothing(dataset):
    values = [
        FrameValues(item, np.array([2, 5]), {"score": np.array([0.5, 2.0])})
        for item in dataset.episodes("1:")
    ]
    LeRobotScores(dataset, "risk").write(values, {})
    target = LeRobotScores(dataset, "risk")
    with pytest.raises(ValueError, match="schema"):
        target.write([values[0], values[1]._replace(columns={"other": np.zeros(2)})], {})
    assert (list(target.path.parent.iterdir()), target.repo_id) == (
        [dataset.root / "scores/risk.parquet"],
        "ann/data",
    )
    assert pq.read_table(target.path).to_pydict() == {
        "index": [10, 13, 18, 21],
        "episode_index": [1, 1, 2, 2],
        "frame_index": [2, 5, 2, 5],
        "score": [0.5, 2.0, 0.5, 2.0],
    }


def test_what_cannot_take_the_file_is_refused(tmp_path, dataset):
    wild.save(dataset.root / "scores/theirs.parquet", [{"index": 0}])
    older = wild.opened(toy.write(tmp_path / "older", [toy.episode(0, 4)]))
    for where, name, message in (
        (dataset, "theirs", "not written by fdjax"),
        (dataset, "../meta/tasks", "cannot name"),
        (older, "risk", "only in v3"),
    ):
        with pytest.raises(UserError, match=message):
            LeRobotScores(where, name)
