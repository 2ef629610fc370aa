"""A trained estimator: detection, ranking, the scores file, the fused score, the robot and the reward."""

import csv
import json
import shutil

import gymnasium
import numpy as np
import picking
import pyarrow.parquet as pq
import pytest
import torch

import fdjax
from fdjax.cli.main import main
from fdjax.runtime import Monitor, MonitorError
from fdjax.runtime.reward import ProgressReward

NEW = picking.picks(100, 19, 3)
FAILURES = [19, 20, 21]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return picking.write(
        tmp_path_factory.mktemp("data") / "labelled", picking.picks(0, 8, 6), picking.simulator_columns
    )


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return picking.write(tmp_path_factory.mktemp("data") / "new", NEW)


@pytest.fixture(scope="module")
def estimating(tmp_path_factory, encoder_run, labelled):
    """Shared, so not to be changed."""
    run = shutil.copytree(encoder_run, tmp_path_factory.mktemp("runs") / "estimating")
    settings = [
        "--steps",
        "800",
        "--progress.width",
        "16",
        "--progress.batch",
        "8",
        "--progress.noise",
        "0.05",
    ]
    assert (
        main(["progress", "train", str(run), str(labelled), *settings, "--progress.learning_rate", "0.01"])
        == 0
    )
    return run


@pytest.fixture(scope="module")
def offline(tmp_path_factory, estimating, new):
    """The rows of the scores file, for a success and for a failure."""
    path = fdjax.score(
        estimating, new, tmp_path_factory.mktemp("scores") / "scores.parquet", episodes="0,19"
    ).path
    return {
        index: pq.read_table(path, filters=[("episode_index", "=", index)]).to_pydict() for index in (0, 19)
    }


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, estimating):
    """On one thread: on a busy machine, several spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield fdjax.export_bundle(estimating, tmp_path_factory.mktemp("bundles") / "bundle").folder
    torch.set_num_threads(threads)


def test_the_published_rule_finds_the_failures(estimating, new, labelled, capsys):
    assert main(["progress", "detect", str(estimating), str(new), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [item["episode_index"] for item in result["episodes"] if item["failure"]] == FAILURES
    assert result["detection"]["f1"] == 1
    assert fdjax.detect_by_progress(estimating, labelled).detection.f1 is None


def test_the_ranking_puts_failures_last_and_lists_the_rest(estimating, new, tmp_path):
    assert main(["progress", "rank", str(estimating), str(new), "--out", str(tmp_path)]) == 0
    with (tmp_path / "ranking.csv").open() as file:
        assert sorted(int(row["episode_index"]) for row in list(csv.DictReader(file))[-3:]) == FAILURES
    listed = (tmp_path / "episodes.txt").read_text()
    assert json.loads(listed) == list(range(19))
    best = fdjax.rank_by_progress(estimating, new, tmp_path, episodes=listed, top=5)
    assert len(best.episodes) == 19
    assert json.loads(best.list_path.read_text()) == sorted(item.episode_index for item in best.episodes[:5])
    assert fdjax.rank_by_progress(estimating, new, tmp_path, episodes=FAILURES).list_path is None
    assert not best.list_path.exists()


def test_a_labelled_failure_is_in_no_list_however_well_it_ranks(estimating, new, tmp_path):
    labels = {index: index != 1 for index in range(4)}
    for top in (None, 4):
        ranked = fdjax.rank_by_progress(estimating, new, tmp_path, episodes="0:4", labels=labels, top=top)
        assert ranked.chosen == (0, 2, 3)
    with ranked.ranking_path.open(encoding="utf-8-sig") as file:
        assert [row["episode_index"] for row in csv.DictReader(file) if row["doubt"]] == ["1"]


def test_a_broken_episode_is_in_no_list(estimating, tmp_path):
    dataset = picking.write(tmp_path / "broken", NEW[:2])
    (dataset / "features/view/episode_000001.npy").unlink()
    assert main(["progress", "rank", str(estimating), str(dataset), "--out", str(tmp_path / "out")]) == 2
    assert (tmp_path / "out/episodes.txt").read_text() == "[0]\n"


def test_mistakes_are_named_before_any_training(estimating, encoder_run, labelled, new, tmp_path):
    table = fdjax.find_stages(labelled, tmp_path / "table.csv").path
    for call, message in (
        (lambda: fdjax.train_progress(estimating, labelled), "Add --replace"),
        (lambda: fdjax.train_progress(encoder_run, new, table=table), "made from this dataset"),
        (lambda: fdjax.train_progress(encoder_run, labelled, episodes="0"), "at least 2 different successes"),
        (lambda: fdjax.detect_by_progress(encoder_run, new), "no progress estimator"),
    ):
        with pytest.raises(fdjax.UserError, match=message):
            call()


@pytest.mark.slow
def test_an_estimator_changes_a_score_only_once_it_is_fused(encoder_run, estimating, labelled, new, tmp_path):
    run = shutil.copytree(encoder_run, tmp_path / "run")
    # The run's memory is made up, so no joint reads as it does there.
    fdjax.calibrate(run, new, allow_mismatch=True)
    before = pq.read_table(fdjax.score(run, new, tmp_path / "before.parquet").path)
    shutil.copytree(estimating / "members", run / "members")
    after = pq.read_table(fdjax.score(run, new, tmp_path / "after.parquet").path)
    kept = [name for name in before.column_names if name != "done"]
    assert after.select(kept) == before.select(kept) and "progress" in after.column_names
    fused = fdjax.fuse(run, "progress", tmp_path / "fused").folder
    fdjax.calibrate(fused, new, allow_mismatch=True)
    alarms = fdjax.score(fused, new, tmp_path / "fused.parquet", episodes=FAILURES).episodes
    assert all(item.alarm_frame is not None for item in alarms)
    with pytest.raises(fdjax.UserError, match="used to train"):
        fdjax.calibrate(fused, labelled, alpha=0.5, allow_mismatch=True)


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 19])
def test_the_monitor_gives_the_progress_of_the_scores_file(bundle, offline, index):
    episode, verdicts = NEW[index], []
    with Monitor.load(bundle, log_only=True, check_views=False) as monitor:
        monitor.reset(episode.motion.task)
        for tick, features in enumerate(episode.features):
            verdicts.append(monitor.observe({"view": features}, episode.motion.states[tick], tick / 10))
            monitor.act(episode.motion.actions[tick])
    live = [verdict for verdict in verdicts if verdict.fresh]
    np.testing.assert_allclose([verdict.progress for verdict in live], offline[index]["progress"], atol=1e-3)
    assert (live[0].done, live[-1].done, offline[index]["done"][-1]) == (
        False,
        episode.success,
        episode.success,
    )


class Replay(gymnasium.Env):
    """Shows each frame of an episode for three steps."""

    def __init__(self, episode):
        self.episode, self.metadata = episode, {"render_fps": 30}

    def reset(self, seed=None, options=None):
        self.steps = -1
        return self.step(None)[0], {}

    def step(self, action):
        self.steps += 1
        tick = self.steps // 3
        observation = {"pixels": self.episode.features[tick], "agent_pos": self.episode.motion.states[tick]}
        ended = tick == len(self.episode.features) - 1
        return observation, -1.0, ended, False, {"is_success": ended and self.episode.success}


@pytest.mark.slow
@pytest.mark.parametrize("index", [0, 19])
def test_the_reward_is_progress_plus_success(bundle, offline, index):
    episode = NEW[index]
    env = ProgressReward(Replay(episode), bundle, task=episode.motion.task)
    expected = np.array(offline[index]["progress"])
    expected[-1] += episode.success
    for _ in range(2):
        env.reset()
        steps = [env.step(None) for _ in range(3 * len(episode.features) - 3)]
        np.testing.assert_allclose([step[1] for step in steps[2::3]][-len(expected) :], expected, atol=1e-3)
        assert steps[2][1] == steps[4][1] and steps[0][4]["env_reward"] == -1
    lost = ProgressReward(Replay(episode), bundle, success_key="won")
    lost.reset()
    with pytest.raises(MonitorError, match="no 'won'"):
        lost.step(None)
