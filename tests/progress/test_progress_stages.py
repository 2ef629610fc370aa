"""`fdjax progress stages`: every source must lead to labels like those from the simulator's state."""

import numpy as np
import picking
import pytest

import fdjax
from fdjax.cli.main import main
from fdjax.progress.alignment import Staged, align
from fdjax.progress.tables import FrameTable

PICKS = picking.picks(0, 8, 2, fps=30)
TRUTH = align([Staged(i, "", p.success, list(map(str, p.stages)), p.distances) for i, p in enumerate(PICKS)])


def starts(episode):
    return np.flatnonzero(np.diff(episode.stages, prepend=-1))


def language(episode):
    rows = [{"style": "plan", "content": "all of it", "timestamp": 0.0}] + [
        {"style": "subtask", "content": picking.NAMES[episode.stages[frame]], "timestamp": frame / 30}
        for frame in starts(episode)[::-1]
    ]
    return {
        "language_persistent": [rows] * len(episode.stages),
        "timestamp": np.arange(len(episode.stages)) / 30,
    }


def sarm(episode):
    names = picking.NAMES[episode.stages[starts(episode)]].tolist()
    return {"sparse_subtask_names": names, "sparse_subtask_start_frames": starts(episode).tolist()}


def proposal(folder, episode=0, task="Carry the block."):
    ends = [*(starts(PICKS[0])[1:] - 1), len(PICKS[0].stages) - 1]
    stages = [
        f"  - {{name: {n}, subgoal: done, frame: {f}}}" for n, f in zip(picking.NAMES, ends, strict=True)
    ]
    lines = ["dataset: picks", "tasks:", f"- task: {task}", f"  episode: {episode}", "  stages:", *stages]
    (folder / "stages.yaml").write_text("\n".join(lines))
    return folder / "stages.yaml"


def check_like_the_truth(path, names):
    table = FrameTable(path)
    for episode, found, labels, truth in zip(PICKS, table.episodes, table.progress(), TRUTH, strict=True):
        assert np.mean(np.array(found.stages) == np.array(names)[episode.stages]) > 0.85
        assert np.abs(labels - truth).mean() < 0.06
        assert labels[-1] == 1 if episode.success else labels[-1] < 0.1 < 0.3 < labels.max()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return picking.write(tmp_path_factory.mktemp("data") / "picks", PICKS, fps=30)


def test_a_simulators_columns_are_taken_as_they_are(tmp_path):
    dataset = picking.write(tmp_path / "picks", PICKS, picking.simulator_columns, fps=30)
    assert main(["progress", "stages", str(dataset), "--out", str(tmp_path / "table.csv")]) == 0
    assert np.hstack(FrameTable(tmp_path / "table.csv").progress()).tolist() == np.hstack(TRUTH).tolist()
    (tmp_path / "table.csv").write_text((tmp_path / "table.csv").read_text() + "\n")
    assert main(["progress", "stages", str(dataset), "--out", str(tmp_path / "table.csv")]) == 2


@pytest.mark.parametrize(
    ("annotations", "names"),
    [
        ({"columns": lambda episode: {"subtask_index": episode.stages}}, ["0", "1", "2"]),
        ({"columns": language}, picking.NAMES),
        ({"fields": sarm}, picking.NAMES),
    ],
)
def test_subtask_annotations(tmp_path, encoder_run, annotations, names):
    dataset = picking.write(tmp_path / "picks", PICKS, fps=30, **annotations)
    check_like_the_truth(fdjax.find_stages(dataset, tmp_path / "table.parquet", run=encoder_run).path, names)


def test_jaws_that_close_on_nothing_begin_no_stage(tmp_path, encoder_run, plain):
    result = fdjax.find_stages(plain, tmp_path / "table.csv", run=encoder_run, gripper=[5])
    assert result.stages == {"Carry the block.": ("0", "1", "2")}
    check_like_the_truth(result.path, ["0", "1", "2"])


def test_a_proposal_marks_one_episode_and_the_others_follow(tmp_path, encoder_run, plain):
    result = fdjax.find_stages(plain, tmp_path / "table.csv", run=encoder_run, proposal=proposal(tmp_path))
    check_like_the_truth(result.path, picking.NAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda _: {"run": None}, "Give --run"),
        (lambda _: {}, "looks like a gripper"),
        (lambda _: {"gripper": [6]}, "from 0 to 5"),
        (lambda _: {"source": "subtasks"}, "no subtask annotations"),
        (lambda _: {"source": "columns"}, "lacks the columns"),
        (lambda _: {"gripper": [5], "episodes": "7:10"}, "fewer than 2 successes"),
        (lambda _: {"all_successful": True}, "2 of these episodes as failures"),
        (lambda folder: {"proposal": proposal(folder, episode=9)}, "not among the chosen successes"),
        (lambda folder: {"proposal": proposal(folder, task="Wave.")}, "lacks the task"),
        (lambda folder: {"proposal": proposal(folder), "source": "gripper"}, "Choose one"),
    ],
)
def test_a_mistake_is_named(tmp_path, encoder_run, plain, options, message):
    with pytest.raises(fdjax.UserError, match=message):
        fdjax.find_stages(plain, tmp_path / "table.csv", **{"run": encoder_run} | options(tmp_path))
    assert not (tmp_path / "table.csv").exists()
