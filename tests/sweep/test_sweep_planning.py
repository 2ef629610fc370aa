"""Validation, resubmission and collecting, with made-up outcomes in place of training."""

import csv

import hidden
import pytest
from sweeping import states, write_sweep

from fdjax import UserError, sweep
from fdjax.cli.main import main
from fdjax.sweep import local
from fdjax.sweep.folder import PointResult, store
from fdjax.sweep.worker import work


@pytest.fixture
def pretend(monkeypatch):
    """Jobs end at once with `outcome(point)`. Returns the list of the jobs that were started."""
    monkeypatch.setattr(local, "device_count", lambda: 1)

    def install(outcome=lambda point: PointResult(figures={"auroc": 0.5})):
        started = []

        def run(folder, jobs):
            started.extend(jobs)
            for point in (point for job in jobs for point in job.points):
                store(folder.outcome(point.name), outcome(point))

        monkeypatch.setattr(local, "run", run)
        return started

    return install


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": {"data.cameras": ["wrist", "top"]}}, r"data.cameras=top\].*no camera 'top'"),
        ({"grid": {"model.horizon": [4, 50]}}, r"model.horizon=50\].*too short"),
        ({"grid": {"trunk.blocks": [1, 2]}}, r"trunk.blocks=2\]"),
        ({"grid": {"train.accumulate": [1, 3]}}, r"train.accumulate=3\].*batch of 16"),
        ({"seeds": [0], "labels": "labels.csv"}, "as dev_labels"),
        ({"grid": {"detector": ["rnd", "mlp"]}}, r"detector=mlp\].*A probe reads"),
        ({"seeds": [0], "dev_episodes": "0:5"}, "successes and failures"),
        ({"seeds": [0], "dev_episodes": "23:28", "rank_by": "validate"}, "at least 2 successes"),
    ],
)
def test_one_bad_point_keeps_all_from_starting(sweep_file, pretend, tmp_path, keys, message):
    started = pretend()
    with pytest.raises(UserError, match=message):
        sweep.launch(sweep_file(**keys), tmp_path / "out")
    assert not started
    assert not (tmp_path / "out").exists()


def test_the_development_split_cannot_overlap_training(sweep_file, pretend, demos, tmp_path):
    file = sweep_file(seeds=[0], dev=str(demos), dev_episodes="3:8", dev_labels=None, rank_by="validate")
    with pytest.raises(UserError, match="shares episode 3"):
        sweep.launch(file, tmp_path / "out")


def test_batches_are_checked_against_the_gpus_that_slurm_will_give(sweep_file, tmp_path):
    with pytest.raises(UserError, match="over 3 devices"):
        sweep.launch(sweep_file(seeds=[0], slurm={"gpus": 3}), tmp_path / "out", slurm=True, dry_run=True)


@pytest.mark.parametrize("name", ["a\ntouch b", "100%j", "it's"])
def test_a_folder_that_would_break_a_batch_script_is_refused(sweep_file, tmp_path, name):
    with pytest.raises(UserError, match="Slurm cannot write logs"):
        sweep.launch(sweep_file(seeds=[0]), tmp_path / name, slurm=True)


def test_a_folder_with_other_files_is_refused(sweep_file, tmp_path):
    with pytest.raises(UserError, match="not a sweep"):
        sweep.launch(sweep_file(seeds=[0]), tmp_path)


def test_a_dry_run_lists_the_points_and_writes_nothing(sweep_file, pretend, tmp_path, capsys):
    file = sweep_file(grid={"model.depth": [1, 2]}, seeds=[0, 1])
    assert main(["sweep", str(file), "--out", str(tmp_path / "out"), "--dry-run"]) == 0
    assert "4 not started" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_only_what_is_new_or_failed_starts_again(sweep_file, pretend, tmp_path):
    pretend(lambda point: PointResult(error="no luck") if point.values["model.depth"] == 2 else PointResult())
    found = sweep.launch(sweep_file(grid={"model.depth": [1, 2]}), tmp_path / "out")
    assert states(found) == ["finished", "failed"]
    started = pretend()
    found = sweep.launch(sweep_file(grid={"model.depth": [3, 2, 1]}), tmp_path / "out")
    assert [job.settings.model.depth for job in started] == [3, 2]
    assert states(found) == ["finished"] * 3


def test_other_labels_measure_again_and_other_demonstrations_train_again(sweep_file, pretend, tmp_path):
    started, file, labels = pretend(), sweep_file(seeds=[0]), tmp_path / "labels.csv"
    sweep.launch(file, tmp_path / "out")
    labels.write_text(labels.read_text().replace("23,1", "23,0"))
    sweep.launch(file, tmp_path / "out")
    sweep.launch(file, tmp_path / "out", episodes="1:5")
    first, relabelled, retrained = started
    assert first.name == relabelled.name != retrained.name


def test_points_that_differ_in_scoring_share_a_run(sweep_file, pretend, tmp_path):
    started = pretend()
    sweep.launch(sweep_file(grid={"score.steps": [1, 2, 3]}, seeds=[0, 1]), tmp_path / "out")
    assert [[point.scoring["score.steps"] for point in job.points] for job in started] == [[1, 2, 3]] * 2


def test_validate_gets_only_the_successes_of_the_labels_file(sweep_file, pretend, tmp_path):
    started = pretend()
    sweep.launch(sweep_file(seeds=[0], rank_by="validate"), tmp_path / "out")
    assert started[0].measured == (21, 22, 23)


def test_a_probe_is_trained_and_ranked(pretend, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "run", lambda folder, jobs: [work(folder, job) for job in jobs])
    data = str(hidden.write(tmp_path / "rollouts", range(26), [seed % 2 == 1 for seed in range(26)]))
    split = {"train": data, "episodes": "0:20", "dev": data, "dev_episodes": "20:"}
    file = write_sweep(tmp_path / "sweep.yaml", **split, settings=hidden.QUICK, grid={"detector": ["mlp"]})
    (item,) = sweep.launch(file, tmp_path / "out").points
    assert item.figures["auroc"] > 0.8, item.detail
    results = sweep.collect(tmp_path / "out")
    assert results.figures[0] == "auroc", "3 successes are too few for a detection rate"


def test_ranking_is_by_the_mean_over_seeds_and_text_stays_text(sweep_file, pretend, tmp_path, capsys):
    cases = {"lucky": [0.9, 0.1], "=1+1": [0.6, 0.6], r"$\no$ [/b]": [0.7, 0.5], "broken": [None, None]}

    def outcome(point):
        rate = cases[point.case][point.values["seed"]]
        figures = {"detection_rate": rate, "auroc": 1 - point.values["model.depth"] / 10}
        return PointResult(figures=figures) if rate else PointResult(error="@no luck")

    pretend(outcome)
    file = sweep_file(cases={case: {"model.depth": n} for n, case in enumerate(cases, 1)}, seeds=[0, 1])
    assert main(["sweep", str(file), "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert "0.600 ± 0.141" in printed.out
    assert "failed: @no luck" in printed.out
    assert "2 of 8 points did not finish" in printed.err
    with (tmp_path / "out/results.csv").open() as table:
        rows = [(row["rank"], row["case"], row["error"]) for row in csv.DictReader(table)]
    assert rows[::2] == [
        ("1", "'=1+1", ""),
        ("2", r"$\no$ [/b]", ""),
        ("3", "lucky", ""),
        ("", "broken", "'@no luck"),
    ]
    assert (tmp_path / "out/results.png").read_bytes().startswith(b"\x89PNG")
    assert sweep.collect(tmp_path / "out", "auroc").ranking[0].case == "lucky"
    with pytest.raises(UserError, match="can be ranked by"):
        sweep.collect(tmp_path / "out", "fault_auroc")
