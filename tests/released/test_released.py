"""What earlier releases stored opens, whole. tools/store_release.py wrote each archive."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import fdjax
from fdjax.config.data import DataSettings
from fdjax.config.loading import flatten
from fdjax.data.dataset import Dataset
from fdjax.runtime import Monitor


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    """The rows that the release scored, with all that it wrote in the working folder."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return pq.read_table("scores.parquet").to_pydict()


def test_a_stored_run_gives_the_same_scores_and_alarms(stored):
    rows = pq.read_table(fdjax.score("run", "data", "again.parquet", episodes="8:10").path).to_pydict()
    np.testing.assert_allclose(rows["score"], stored["score"], atol=5e-3)
    assert any(stored["alarm"])
    for column in ("episode_index", "frame_index", "threshold", "alarm"):
        assert rows[column] == stored[column]


def test_a_stored_run_still_knows_its_training_episodes(stored):
    with pytest.raises(fdjax.UserError, match="4 of these episodes"):
        fdjax.calibrate("run", "data", all_successful=True, alpha=0.2, episodes="0:8")


def test_an_unfinished_run_is_finished_from_its_checkpoint(stored):
    settings = flatten(json.loads(Path("unfinished/run.json").read_text())["settings"])
    fdjax.train("data", "unfinished", episodes="0:4", overrides=settings)
    assert (
        Path("unfinished/detector.safetensors").read_bytes() == Path("run/detector.safetensors").read_bytes()
    )


def test_a_stored_bundle_gives_the_same_scores_and_alarms(stored):
    monitor, verdicts = Monitor.load("bundle"), []
    for episode in Dataset("data", DataSettings()).episodes("8:10"):
        rows = episode.rows()
        monitor.reset()
        for index, frame in enumerate(episode.images("wrist", range(episode.meta.length))):
            verdicts.append(monitor.observe({"wrist": frame}, rows.states[index], time=index / 10))
            monitor.act(rows.actions[index])
    scored = [verdict for verdict in verdicts if verdict.fresh]
    np.testing.assert_allclose([verdict.score for verdict in scored], stored["score"], atol=5e-3)
    assert [verdict.alarm for verdict in scored] == stored["alarm"]
