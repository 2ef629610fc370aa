"""The published labels, against worked examples and a plain reading of the algorithm."""

from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.errors import UserError
from fdjax.progress.alignment import Staged, align, monotone_segments
from fdjax.progress.rules import Summary, quality


def staged(index, success, distances, stages=None, task="t"):
    return Staged(index, task, success, list(stages or "a" * len(distances)), np.array(distances, float))


def matches(reference, run, **options):
    """The frames of the reference that the run's frames take their labels from."""
    labels = align([staged(0, True, reference), staged(1, False, run)], **options)[1]
    return (np.rint(labels * len(reference)) - 1).tolist()


def test_a_success_counts_up_to_one_whatever_its_distances():
    assert align([staged(0, True, [3, 9, 1, 4])])[0].tolist() == [0.25, 0.5, 0.75, 1]


def test_a_failure_goes_backward():
    assert matches([4, 3, 2, 1], [4, 2, 1, 3, 9]) == [0, 2, 3, 1, 0]


@pytest.mark.parametrize(
    ("distances", "ends"),
    [
        ([5], [(0, 0)]),
        ([2, 2, 2], [(0, 2)]),
        ([3, 2, 1, 2], [(0, 2), (2, 3)]),
        ([3, 1, 1, 1, 2], [(0, 3), (3, 4)]),
        ([1, 1, 2, 2, 1, 1], [(0, 3), (3, 5)]),
    ],
)
def test_a_plateau_keeps_its_direction_and_a_turn_is_shared(distances, ends):
    assert [(part[0], part[-1]) for part in monotone_segments(np.array(distances))] == ends


def test_ties_go_to_the_earliest_frame():
    assert matches([4, 2], [3]) == [0]
    assert matches([3, 1, 1, 1], [1]) == [1]
    assert matches([3, 2, 1, 2, 3], [2]) == [1]
    assert matches([3, 2, 1, 2, 3], [1, 2]) == [2, 1]


def test_later_frames_stay_near_the_last_match_within_the_tolerance():
    reference = [0.5, 0.3, 0.1, 0.3005, 0.7]
    assert matches(reference, [0.7, 0.3]) == [4, 3]
    assert matches(reference, [0.7, 0.3], tolerance=0.0001) == [4, 1]
    assert matches(reference, [0.3005]) == [3]


def test_each_run_starts_afresh():
    success = staged(0, True, [3, 2, 1, 2, 4, 0], "aaaaab")
    assert (6 * align([success, staged(1, False, [4, 0, 2], "aba")])[1]).tolist() == [5, 6, 2]


def test_the_reference_has_the_nearest_first_distance_then_the_smaller_id():
    episodes = [
        staged(10, True, [4, 0]),
        staged(9, True, [2, 1, 0.5, 0]),
        staged(1, True, [3], task="other"),
        staged(2, False, [3]),
        staged(3, False, [3.5]),
    ]
    assert [labels[0] for labels in align(episodes)[3:]] == [0.25, 0.5]


def test_a_stage_without_a_reference_is_named():
    with pytest.raises(UserError, match=r"Stage 'b' of task 't', which episode 1"):
        align([staged(0, True, [1]), staged(2, True, [1], "b", "other"), staged(1, False, [1, 1], "ab")])


def plainly(episodes, failure, tolerance):
    labels = []
    for stage, pairs in groupby(zip(failure.stages, failure.distances, strict=True), lambda pair: pair[0]):
        run, previous = [distance for _, distance in pairs], None
        _, _, best = min(
            (abs(e.distances[e.stages.index(stage)] - run[0]), e.episode_index, e)
            for e in episodes
            if stage in e.stages
        )
        frames = [frame for frame, own in enumerate(best.stages) if own == stage]
        r, segments, direction = best.distances[frames], [[0]], 0
        for j, (a, b) in enumerate(pairwise(r), start=1):
            if direction * (b - a) < 0:
                segments.append([j - 1])
            direction = np.sign(b - a) or direction
            segments[-1].append(j)
        sigma = np.abs(np.diff(r)).sum() / max(len(r) - 1, 1) or 1
        for d in run:
            proposed = [min((abs(d - r[j]), j) for j in segment) for segment in segments]
            kept = [(e, j) for e, j in proposed if e <= min(proposed)[0] + tolerance]
            previous = min(
                kept if previous is None else [(e / sigma + abs(j - previous), j) for e, j in kept]
            )[1]
            labels.append((frames[previous] + 1) / len(best.stages))
    return labels


FRAMES = st.lists(st.tuples(st.integers(0, 6), st.sampled_from("aaab")), min_size=1, max_size=25)


@given(st.lists(FRAMES, min_size=1, max_size=3), FRAMES, st.sampled_from([0, 0.001, 1, 2]))
def test_it_agrees_with_a_plain_reading(successes, failure, tolerance):
    known = [staged(9 - i, True, *zip(*s, (0, "a"), (0, "b"), strict=True)) for i, s in enumerate(successes)]
    failure = staged(0, False, *zip(*failure, strict=True))
    assert align([failure, *known], tolerance)[0].tolist() == plainly(known, failure, tolerance)


@pytest.mark.parametrize(
    ("corners", "failure"),
    [
        ([0, 1], ""),
        ([0, 0.5], ""),
        ([0, 0.49], "did not finish"),
        ([0, 0.9, 0.6], "went backward"),
        ([0, 0.8, 0.8], ""),
        ([0, 0.7, 0.3, 1], "went backward"),
        ([0, np.nan], "did not finish"),
    ],
)
@pytest.mark.parametrize("frames", [30, 400])
def test_the_published_rule(corners, failure, frames):
    curve = np.interp(np.linspace(0, 1, frames), np.linspace(0, 1, len(corners)), corners)
    assert Summary.of(curve).failure == failure


def test_a_brief_dip_is_no_failure_and_a_short_curve_is_one_window():
    assert not Summary.of(np.linspace(0, 1, 30) - 0.1 * (np.arange(30) == 15)).failure
    assert Summary.of(np.array([0.9, 0.8, 0.7])).failure == "went backward"


def test_the_ranking_adds_three_parts_scaled_over_the_episodes():
    curves = [np.linspace(*ends, 40) for ends in ((0, 1), (0, 0.5), (1, 0))]
    assert quality([Summary.of(curve) for curve in curves]) == pytest.approx([3, 1 + 0.75 + 0.5, 0])
    assert quality([Summary.of(curves[0])]).tolist() == [0]
