"""Live ticks and commands are those of the recording."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.live.timeline import Timeline
from fdjax.runtime.score.actions import frames_at_rate, resample_commands
from fdjax.runtime.verdict import Fault

ABSOLUTE = np.array([True, False])
seeds = st.integers(0, 2**32 - 1)


def assert_as_recorded(times, fps, substeps=3):
    commands = np.random.default_rng(0).normal(size=(len(times), 2))
    timeline, ticks, live = Timeline(10), [0], []
    for index, (time, command) in enumerate(zip(times, commands, strict=True)):
        if interval := timeline.frame(time):
            ticks.append(index)
            live.append(interval.resampled(substeps, ABSOLUTE))
        timeline.command(command, 0)
    assert ticks == frames_at_rate(len(times), fps, 10).tolist()
    edges = np.arange(len(times) + 1.0)
    assert np.allclose(live, resample_commands(commands, edges, edges[ticks], substeps, ABSOLUTE), atol=1e-5)


@given(
    st.sampled_from([9.9, 10, 12, 15, 20, 24, 25, 29.97, 30, 50, 60]), st.integers(1, 4), st.floats(0, 1e6)
)
def test_an_even_clock_at_any_rate(fps, substeps, origin):
    assert_as_recorded(origin + np.arange(600) / fps, fps, substeps)


@given(st.sampled_from([10, 20, 30]), st.floats(0.97, 1.03), seeds)
def test_a_clock_that_jitters_and_drifts(fps, drift, seed):
    jitter = np.random.default_rng(seed).uniform(-0.003, 0.003, 600)
    assert_as_recorded(np.arange(600) / fps * drift + jitter, fps)


@given(st.sampled_from([10, 25, 30]), seeds)
def test_pauses_are_cut_out(fps, seed):
    random = np.random.default_rng(seed)
    pauses = np.where(np.arange(1, 301) % round(1.3 * fps) == 0, random.uniform(0.06, 5, 300), 0)
    assert_as_recorded(np.arange(300) / fps + np.cumsum(pauses), fps)


def run(timeline, steps):
    """Each step is a frame's time and the number of commands that follow it. Gives each tick's commands."""
    intervals = []
    for time, count in steps:
        if interval := timeline.frame(time):
            intervals.append(len(interval.commands))
        for _ in range(count):
            timeline.command(np.zeros(2), 0)
    return intervals


def test_commands_may_outnumber_frames_or_frames_commands():
    assert run(Timeline(10), [(index / 10, 50) for index in range(20)]) == [50] * 19
    assert run(Timeline(10), [(index / 30, index % 3 == 0) for index in range(90)])[3:] in (
        [3] * 25,
        [3] * 26,
    )


@pytest.mark.parametrize(("fps", "allowed"), [(10, 2), (30, 7), (100, 25)])
def test_the_longest_gap_is_a_quarter_of_a_second(fps, allowed):
    steady = [(index / fps, 1) for index in range(10)]
    run(Timeline(10), [*steady, (10 / fps, allowed), ((10 + allowed) / fps, 1)])
    with pytest.raises(Fault, match=r"limit is 0\.25 s"):
        run(Timeline(10), [*steady, (10 / fps, allowed + 1)])


def test_a_loop_that_looks_once_per_chunk_is_a_fault():
    with pytest.raises(Fault, match="not once per chunk"):
        run(Timeline(10), [(0, 39), (1.3, 0)])
    timeline = Timeline(10)
    timeline.frame(0)
    with pytest.raises(Fault, match="8 commands"):
        for index in range(39):
            timeline.command(np.zeros(2), index * 0.04)


@pytest.mark.parametrize("period", [0.15, 0.5, 33.3])
def test_a_loop_slower_than_the_model_is_a_fault_not_a_string_of_pauses(period):
    with pytest.raises(Fault, match="too seldom"):
        run(Timeline(10), [(index * period, 1) for index in range(5)])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 0.1, 0.05], "monotonic"),
        ([0, np.nan], "monotonic"),
        ([0, 0.1, 0.1, 0.1, 0.1], "without a frame"),
        (np.arange(2000) * 1e-5, "in seconds"),
    ],
)
def test_a_broken_clock_is_a_fault(times, message):
    with pytest.raises(Fault, match=message):
        run(Timeline(10), [(time, 1) for time in times])
