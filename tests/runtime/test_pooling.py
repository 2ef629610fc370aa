import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.runtime.score.conformal import Threshold
from fdjax.runtime.score.pooling import pooled, unit_range

SEEDS = st.integers(0, 10_000)


def success(random, tails=0.3):
    """Of uneven length, with channels of unlike size that rise together."""
    values = random.lognormal(-1.5, tails, (4, random.integers(5, 12))) * random.lognormal(0, tails)
    return dict(zip("abcd", values * np.array([[1], [3], [0.2], [10]]), strict=True))


def fitted(successes, alpha=0.05, families=None):
    return Threshold.fit([pooled(levels).scores for levels in successes], successes, alpha, False, families)


def alarms(threshold, levels):
    return threshold.alarms(pooled(levels, threshold.units).scores).any()


def step_by_step(levels, units):
    before = None
    for step in range(len(levels["a"])):
        before = pooled({name: values[step : step + 1] for name, values in levels.items()}, units, before)
        yield before.scores


@pytest.mark.parametrize(("count", "alpha", "tails"), [(19, 0.05, 0.3), (19, 0.05, 1.0), (9, 0.2, 0.5)])
def test_false_alarms_stay_within_the_bound_offline_and_live(count, alpha, tails):
    random, offline, live = np.random.default_rng(0), [], []
    pool = [success(random, tails) for _ in range(3000)]
    for _ in range(500):
        drawn = [pool[place] for place in random.choice(len(pool), count + 8, replace=False)]
        threshold = fitted(drawn[:count], alpha)
        offline.append([alarms(threshold, levels) for levels in drawn[count:]])
        live.append(any(threshold.alarms(score) for score in step_by_step(drawn[-1], threshold.units)))
    assert live == [row[-1] for row in offline]
    assert alpha / 3 < np.mean(offline) < alpha * 1.1


@given(SEEDS, st.sampled_from([0.05, 0.1, 0.25]))
def test_of_any_twenty_episodes_at_most_the_share_alpha_alarms_against_the_others(seed, alpha):
    random = np.random.default_rng(seed)
    episodes = [success(random, 1.0) for _ in range(20)]
    alarmed = [alarms(fitted(episodes[:at] + episodes[at + 1 :], alpha), episodes[at]) for at in range(20)]
    assert sum(alarmed) <= 20 * alpha


@given(SEEDS)
def test_the_robot_pools_step_by_step_what_scoring_pools_at_once(seed):
    levels, units = success(np.random.default_rng(seed), 2.0), (("a", 0.3), ("d", 4.0))
    np.testing.assert_allclose(
        np.concatenate(list(step_by_step(levels, units))), pooled(levels, units).scores
    )


def test_neither_a_spike_nor_a_loud_member_deafens_the_other_channels():
    random = np.random.default_rng(0)
    successes = [success(random) for _ in range(19)]
    failure = {name: np.zeros(20) for name in "abcde"} | {"a": np.full(20, 2.0)}
    plain = fitted(successes)
    successes[3]["b"][2] = 1e6
    loud = fitted([levels | {"e": 50 * levels["c"][::-1]} for levels in successes])
    for threshold in (fitted(successes), loud):
        assert alarms(threshold, failure)
        assert threshold.height < 1.3 * plain.height


def test_siblings_count_once_in_a_unit():
    random = np.random.default_rng(0)
    successes = [success(random) for _ in range(19)]
    assert fitted(successes + [successes[0]] * 30, families=[*range(19), *[0] * 30]) == fitted(successes)


def test_too_few_successes_leave_the_demonstrations_scale():
    assert unit_range({"a": np.ones(8)}) == ((), ())


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_level_that_is_not_finite_is_never_limited_to_a_low_score(broken):
    assert np.isnan(pooled({"a": np.array([0, broken]), "b": np.zeros(2)}).scores[1])
