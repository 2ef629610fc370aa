import numpy as np
import pytest

from fdjax.judging.outcomes import Judge, Signs
from fdjax.judging.rates import corrected_rate, judged_rate
from fdjax.judging.sequential import duel


@pytest.mark.parametrize(("hits", "false_hits"), [(1, 0), (1, 0.2), (1, 1), (0.1, 0.9)])
def test_the_interval_covers_the_truth_however_poor_the_judge(hits, false_hits):
    random, covered = np.random.default_rng(0), []
    for rate in random.uniform(0.1, 0.9, 100):
        truth = random.random(200) < rate
        said = random.random(200) < np.where(truth, hits, false_hits)
        found = corrected_rate(said.tolist(), truth[:20].tolist() + [None] * 180)
        assert 0 <= found.low <= found.value <= found.high <= 1
        covered.append(found.low <= rate <= found.high)
    assert np.mean(covered) >= 0.93


def test_a_good_judge_narrows_the_interval_and_all_labels_replace_it():
    truth = [True, False] * 100
    ours, alone = corrected_rate(truth, truth[:20] + [None] * 180), judged_rate(truth[:20])
    assert ours.high - ours.low < 0.7 * (alone.high - alone.low)
    assert corrected_rate([True] * 200, truth).value == 0.5
    assert (judged_rate([False] * 5).low, judged_rate([True] * 5).high) == (0, 1)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_equal_policies_are_seldom_told_apart_however_long_one_looks(rate):
    trials = np.random.default_rng(0).random((300, 2, 1000)) < rate
    assert np.mean([duel(*pair, 0.05).decided_after is not None for pair in trials]) <= 0.05


def test_a_decision_names_the_better_policy_and_stays():
    for worse, better in np.random.default_rng(0).random((50, 2, 200)) < np.array([[0.4], [0.8]]):
        found = duel(worse, better, 0.05)
        assert found.first_is_better is False and duel(better, worse, 0.05).first_is_better
        assert duel(worse[: found.decided_after], better, 0.05).decided_after == found.decided_after


def test_labels_mend_a_judge_that_is_too_strict_for_a_scene():
    random = np.random.default_rng(0)
    signs = {index: Signs(*random.normal(1.6 if index % 2 else 2.6, 0.1, 3), 0, 0, 0) for index in range(60)}
    assert not any(Judge(signs, {}).verdict(index)[0] for index in signs)
    taught = Judge(signs, {index: bool(index % 2) for index in range(20)})
    assert all(taught.verdict(index)[0] == index % 2 for index in range(20, 60))
