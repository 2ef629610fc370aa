import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.conformal import (
    Threshold,
    conformal_rank,
    conformal_threshold,
    episodes_needed,
    outlying_peaks,
)


@pytest.mark.parametrize(("count", "alpha"), [(19, 0.05), (30, 0.05), (39, 0.05), (12, 0.2)])
def test_the_false_alarm_bound_holds_and_is_tight(count, alpha):
    peaks = np.random.default_rng(0).lognormal(size=(20_000, count + 1))
    rate = np.mean([row[-1] > conformal_threshold(row[:-1].tolist(), alpha) for row in peaks])
    assert rate == pytest.approx(np.floor((count + 1) * alpha + 1e-9) / (count + 1), abs=0.007)


def test_the_band_bounds_false_alarms_on_curves_of_unequal_length():
    random = np.random.default_rng(0)

    def curve():
        return np.cumsum(random.normal(0.2, 1, random.integers(10, 40)))

    alarms = [Threshold.band([curve() for _ in range(28)], 0.05).alarms(curve()).any() for _ in range(3000)]
    assert 0.035 < np.mean(alarms) < 0.06


def test_too_few_successes_are_refused():
    assert (episodes_needed(0.05), episodes_needed(0.1), episodes_needed(0.05, band=True)) == (19, 9, 28)
    with pytest.raises(ValueError, match="needs 19"):
        conformal_threshold([1.0] * 18, 0.05)


@given(st.integers(1, 999), st.integers(0, 300))
def test_the_rank_exists_from_the_needed_count_on(per_mille, more):
    alpha = per_mille / 1000
    count = episodes_needed(alpha) + more
    rank = conformal_rank(count, alpha)
    assert 1 <= rank <= count
    assert 1000 * (count + 1 - rank) <= per_mille * (count + 1) < 1000 * (count + 2 - rank)


def test_an_alarm_is_strictly_above_or_not_finite():
    scores = np.array([1.0, 2.0, 2.001, np.nan, np.inf, -np.inf])
    assert Threshold(2.0, 19).alarms(scores).tolist() == [False, False, True, True, True, True]


def test_a_peak_far_above_the_rest_is_pointed_out():
    peaks = np.random.default_rng(0).normal(5, 1, 19).tolist()
    assert outlying_peaks(peaks) == []
    assert outlying_peaks([0.85] * 18 + [1.0]) == []
    assert outlying_peaks([*peaks, 15.0]) == [19]
