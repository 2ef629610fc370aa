from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax import UserError
from fdjax.sweep.file import SweepFile, read_sweep
from fdjax.sweep.points import expand

DATA = {"train": "demos", "dev": "rollouts"}
SHIPPED = sorted((Path(__file__).parents[2] / "configs/sweeps").glob("*.yaml"))


@pytest.fixture
def points(tmp_path):
    def read(text, overrides=None):
        (tmp_path / "sweep.yaml").write_text(text)
        return expand(read_sweep(tmp_path / "sweep.yaml", DATA, overrides or {}))

    return read


def search(draws, seed=0, **settings):
    return expand(SweepFile.model_validate({"random": {"draws": draws, "seed": seed, "settings": settings}}))


def test_points_are_the_product_of_cases_grid_and_seeds(points):
    found = points(
        """
        settings: {train: {steps: 7}, model.depth: 5}
        cases:
          plain:
          shallow: {model.depth: 1}
        grid:
          train: {learning-rate: [1e-3, 0.002]}
          trunk.blocks: [[4], [3, 6]]
        seeds: [3, 4]
        """,
        {"train.batch": "12"},
    )
    settings = [item.settings for item in found]
    assert [(s.model.depth, s.train.learning_rate, s.trunk.blocks, s.seed) for s in settings] == [
        (depth, rate, blocks, seed)
        for depth in (5, 1)
        for rate in (0.001, 0.002)
        for blocks in ((4,), (3, 6))
        for seed in (3, 4)
    ]
    assert {(s.train.steps, s.train.batch) for s in settings} == {(7, 12)}


def test_repeated_points_run_once(points):
    assert len(points("grid: {train.learning_rate: [1e-3, 0.001, '0.0010']}")) == 1


def test_a_range_of_episodes_is_not_read_as_a_time(tmp_path):
    (tmp_path / "sweep.yaml").write_text("episodes: 10:40\ndev_episodes: [1, 5:9]\nseeds: [1]")
    sweep = read_sweep(tmp_path / "sweep.yaml", DATA, {})
    assert (sweep.episodes, sweep.dev_episodes) == ("10:40", "1,5:9")


@given(st.integers(0, 10**6), st.floats(1e-8, 1), st.floats(1.0001, 1e4), st.booleans())
def test_draws_stay_in_range_and_survive_a_larger_search(seed, low, ratio, log):
    space = {"train.learning_rate": {"low": low, "high": low * ratio, "log": log}}
    few, more = ([item.settings.train.learning_rate for item in search(n, seed, **space)] for n in (2, 4))
    assert more[:2] == few
    assert len(set(more)) == 4
    assert all(low <= rate <= low * ratio for rate in more)


def test_a_whole_range_has_both_ends_and_a_log_range_favours_no_decade():
    assert sorted(
        item.settings.model.depth for item in search(9, model={"depth": {"low": 1, "high": 3}})
    ) == [1, 2, 3]
    found = search(100, **{"train.learning_rate": {"low": 1e-6, "high": 1e-2, "log": True}})
    assert 35 < sum(item.settings.train.learning_rate < 1e-4 for item in found) < 65


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "varies nothing"),
        ("grids: {seed: [1]}", "Did you mean grid"),
        ("grid: {model.widht: [32]}", "Did you mean model.width"),
        ("grid: {model.width: [32, 33]}", r"\[model.width=33\].*multiple of heads"),
        ("grid: {model.width: []}", "model.width.*at least 1"),
        ("grid: {model.width: 32}", "model.width is 32.*list"),
        ("grid: {model.width: [32], model: {width: [64]}}", "model.width is set twice"),
        ("grid: {seed: [1]}\nseeds: [2]", "seed is varied in two"),
        ("random: {draws: 2, settings: {train.clip: {low: 2, high: 1}}}", "low must be below high"),
        ("random: {draws: 2, settings: {train.clip: {low: 0, high: 1, log: true}}}", "start above 0"),
        ("random: {draws: 2, settings: {train.clip: {min: 1, max: 2}}}", "The keys are low, high"),
        ("random: {draws: 2, settings: {model.depth: {low: 1.2, high: 1.8}}}", "whole number"),
        ("random: {draws: 1000000000, settings: {train.clip: [1]}}", "the limit is 1,000"),
        ("seeds: [0]\nrank_by: loss", "rank_by is 'loss'"),
        ("seeds: 3", "seeds is 3.*list"),
        ('seeds: [0]\nslurm: {partition: "a\\ntouch b"}', "partition.*only letters"),
        ("seeds: [0]\nslurm: {account: a --wrap=b}", "account.*only letters"),
        ("seeds: [0]\nslurm: {qos: $(b)}", "qos.*only letters"),
    ],
)
def test_mistakes_are_named(points, text, message):
    with pytest.raises(UserError, match=message):
        points(text)


def test_a_flag_cannot_flatten_an_axis(points):
    with pytest.raises(UserError, match=r"varies model\.depth"):
        points("grid: {model.depth: [1, 2]}", {"model.depth": "3"})


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
@pytest.mark.parametrize("changes", [{}, {"config": "small"}], ids=["as shipped", "small"])
def test_shipped_sweeps_expand(path, changes):
    found = expand(read_sweep(path, DATA | changes, {}))
    assert len({item.settings for item in found}) == len(found) >= 9
