"""A threshold that learns from the rollouts that it guards."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.following import InForce, Trial, followed
from fdjax.runtime.score.pooling import pooled

FIRST_DAY = InForce(Threshold(1.3, 0), 0.05, True)


def levels(random):
    return {name: np.abs(random.normal(0.5, 0.3, 8)) for name in "abc"}


def guarded(peaks, cut, marks_alarms=True):
    """The threshold that met each peak, and whether it alarmed."""
    trials, met = [], []
    for number, peak in enumerate(peaks, 1):
        met.append(found := followed(FIRST_DAY, [], trials))
        alarm = peak > found.threshold.height
        seen = np.array([min(peak, 1.02 * found.threshold.height) if cut else peak])
        unjudged = alarm and not marks_alarms
        trials.append(Trial(number, seen, {}, not unjudged, alarm and marks_alarms, alarm and cut, unjudged))
    return met, peaks > [each.threshold.height for each in met]


@given(st.integers(0, 1000), st.integers(19, 45))
def test_rollouts_that_ran_whole_give_the_threshold_of_a_calibration(seed, count):
    random = np.random.default_rng(seed)
    own = [levels(random) for _ in range(count)]
    found = followed(FIRST_DAY, [], [Trial(at + 1, np.zeros(8), each, True) for at, each in enumerate(own)])
    if found.drifted_at is None:
        assert not found.provisional and found.threshold == Threshold.fit(
            [np.zeros(8)] * count, own, 0.05, False
        )


@given(st.integers(0, 1000))
def test_a_rollout_that_was_cut_never_lowers_a_bounded_threshold(seed):
    random = np.random.default_rng(seed)
    own, cut = [levels(random) for _ in range(60)], random.choice(60, 2, replace=False)
    trials = [
        Trial(
            at + 1,
            np.zeros(8),
            {name: values[: 2 if at in cut else 8] for name, values in each.items()},
            True,
            cut=at in cut,
        )
        for at, each in enumerate(own)
    ]
    found, unguarded = followed(FIRST_DAY, [], trials), Threshold.fit([np.zeros(8)] * 60, own, 0.05, False)
    if found.drifted_at is None:
        assert not found.provisional and found.threshold.height >= unguarded.height
        assert (pooled(own[0], found.threshold.units).scores <= pooled(own[0], unguarded.units).scores).all()


def test_too_many_unknown_peaks_leave_it_provisional():
    trials = [Trial(at, np.array([1 + at % 5 / 10]), {}, True, cut=at == 7) for at in range(1, 40)]
    assert (
        followed(FIRST_DAY, [], trials[:38]).provisional and not followed(FIRST_DAY, [], trials).provisional
    )


@pytest.mark.parametrize("cut", [False, True])
def test_false_alarms_stay_near_alpha_through_a_change_and_the_change_is_told(cut):
    rates = []
    for seed in range(3):
        peaks = np.random.default_rng(seed).lognormal(0, 0.2, 200) * np.repeat([1, 1.8], 100)
        met, alarms = guarded(peaks, cut)
        rates.append(alarms.mean())
        assert met[0].provisional and any(not each.provisional for each in met[:100])
        assert 90 <= met[115].drifted_at <= 108
    assert 0.03 <= np.mean(rates) <= 0.07


def test_scores_that_fall_are_followed_too():
    met, _ = guarded(np.random.default_rng(0).lognormal(0, 0.1, 130) * np.repeat([1, 0.5], [60, 70]), False)
    assert met[-1].drifted_at and met[-1].threshold.height < 0.7 and not met[-1].provisional


def test_alarms_that_nobody_marks_cannot_ratchet_it_down():
    met, alarms = guarded(np.random.default_rng(0).lognormal(0.1, 0.2, 150), True, marks_alarms=False)
    assert alarms.mean() > 0.02 and met[-1].unjudged
    assert min(each.threshold.height for each in met) >= 1.3
