"""`fdjax evaluate` on a real dataset at 30 frames a second, with a stand-in for the model."""

import base64
import io
import json
import re
import zlib
from types import SimpleNamespace

import av
import numpy as np
import pytest
from made_up import LEAD, curve, number_in, numbered

from fdjax.cli.main import main
from fdjax.commands import evaluate as module
from fdjax.config.data import DataSettings
from fdjax.data.dataset import Dataset
from fdjax.data.labels import Label
from fdjax.data.writing.lerobot import write_dataset
from fdjax.evaluation.curves import Unscored
from fdjax.runtime.score.calibration import Calibration
from fdjax.runtime.score.conformal import Threshold
from fdjax.scoring.scorer import Scored

CAMERA = "observation.images.wrist"
DATA = DataSettings(cameras=(CAMERA,))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Episode 0 trained the run and 1 calibrated it. 3 is a failed copy of 0, and 4 cannot be scored."""
    root = tmp_path_factory.mktemp("data") / "rollouts"
    with write_dataset(root, fps=30, joints=["a.pos"], robot_type="test") as writer:
        for index, recording in enumerate([0, 1, 2, 0, 4]):
            joints = np.arange(15.0)[:, None] + recording
            pictures = [numbered(frame, 64, 96) for frame in range(15)]
            writer.add(
                "stack", joints, joints, {CAMERA: pictures}, Label(index != 3, 9 if index == 3 else None)
            )
    return root


class Heated(Scored):
    @property
    def heat(self):
        return np.full((3, 1, 1, 1), self.episode.meta.index / 7)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, dataset, tmp_path):
    prints = [episode.fingerprint([CAMERA]) for episode in Dataset(dataset, DATA).episodes("0:2")]
    run = SimpleNamespace(folder=tmp_path, views=(CAMERA,), settings=SimpleNamespace(data=DATA))
    calibration = SimpleNamespace(
        calibration=Calibration(0.5, False, False, 1, {"": Threshold(2.5, 1)}),
        episodes=[SimpleNamespace(fingerprint=prints[1], family="")],
        swept=lambda _: (),
    )

    def score(episode):
        index = episode.meta.index
        if index == 4:
            return Unscored(4, "it is too short")
        return Heated(episode, [0, 3, 6, 9, 12], curve(index, [0, 0, index]), None)

    scorer = SimpleNamespace(
        select=lambda root, ids: Dataset(root, DATA).episodes(ids),
        calibration=lambda _: calibration,
        has_seen=lambda episode: episode.fingerprint([CAMERA]) == prints[0],
        has_learnt_from=lambda _: False,
        explain=lambda scored, step: f"It saw {scored.curve.scores[step]:g}.",
        score_all=lambda episodes: map(score, episodes),
    )
    monkeypatch.setattr(module.RunFolder, "open", lambda *_: run)
    monkeypatch.setattr(module, "Scorer", lambda _: scorer)


def test_the_command_writes_both_files_and_then_fails_for_the_unscored(dataset, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["evaluate", "run", str(dataset), "--out", str(out)]) == 2
    printed = capsys.readouterr()
    assert "episode 4: it is too short" in printed.err
    assert re.search(r"Detection rate +100.0%", printed.out)
    assert "2 not counted, 1 not scored" in printed.out
    assert str(out / "report.html") in printed.out
    assert sorted(path.name for path in out.iterdir()) == ["metrics.json", "report.html"]
    metrics = json.loads((out / "metrics.json").read_text())
    assert [(row["episode_index"], row["outcome"], row["used_for"]) for row in metrics["episodes"]] == [
        (4, "unscored", None),
        (3, "detected", "training"),
        (2, "quiet", None),
        (1, "excluded", "calibration"),
        (0, "excluded", "training"),
    ]
    assert metrics["episodes"][1]["explanation"] == "It saw 3."
    assert (metrics["time_to_alarm"], metrics["timer"]["source"]) == (pytest.approx(0.1), "stored")

    data, video = map(
        base64.b64decode, re.search(r'"media-3">(\S+) ([^<]+)', (out / "report.html").read_text()).groups()
    )
    packed = json.loads(zlib.decompress(data))
    with av.open(io.BytesIO(video)) as container:
        shown = [number_in(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    assert shown == packed["frames"] == [0, 3, 6, 9, 12]
    assert (packed["heat"], len(packed["scores"])) == ("003", 5 - LEAD)
    assert packed["joints"] == [["a", [0, 3, 6, 9, 12]]]


def test_partial_labels_count_and_those_of_other_episodes_stay_in_the_page(dataset, tmp_path):
    result = module.evaluate("run", dataset, tmp_path, labels={0: True, 3: False}, episodes=[2, 3])
    assert {row["episode_index"]: row["outcome"] for row in result.metrics["episodes"]} == {
        2: "no_alarm",
        3: "detected",
    }
    index = json.loads(re.search(r'id="index">(.*?)</script>', result.report_path.read_text())[1])
    assert list(index["otherLabels"]) == ["0"]


def test_without_labels_the_command_prints_a_ranking(dataset, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(module, "read_labels", lambda *_: None)
    assert main(["evaluate", "run", str(dataset), "--episodes", "2:4", "--out", str(tmp_path)]) == 0
    assert re.search(r"3 +Alarm +3 .*\n *2 +No alarm +2 ", capsys.readouterr().out)


def test_mistakes_are_refused_before_anything_is_written(dataset, tmp_path, capsys):
    (tmp_path / "report.html").write_text("mine")
    for arguments, message in (
        (["--out", str(dataset / "report")], "inside the dataset"),
        (["--out", str(tmp_path)], "did not write it"),
        (["--out", str(tmp_path / "new"), "--alpha", "5"], "write 0.05"),
    ):
        assert main(["evaluate", "run", str(dataset), *arguments]) == 2
        assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    assert not (dataset / "report").exists()
