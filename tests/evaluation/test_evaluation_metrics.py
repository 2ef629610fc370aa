"""The metrics, against scikit-learn, worked examples and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import SUCCESS, case
from scipy.stats import beta, norm
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from fdjax.data.labels import Label
from fdjax.evaluation import metrics
from fdjax.runtime.score.conformal import Threshold, episodes_needed

FAILURE = Label(False)
PEAKS = st.lists(st.integers(-3, 3), min_size=1, max_size=12)


def at_one(cases):
    return metrics.under_threshold(cases, lambda _: Threshold(1.0, 19))


def of_peaks(failures, successes):
    return [case([peak], FAILURE) for peak in failures] + [case([peak]) for peak in successes]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(PEAKS, PEAKS)
def test_figures_agree_with_scikit_learn(failures, successes):
    truth, peaks = [1] * len(failures) + [0] * len(successes), np.array(failures + successes)
    cases = of_peaks(failures, successes)
    found = at_one(cases) | {"auroc": metrics.peak_auroc(cases)}
    assert metrics.auroc(failures, successes) == pytest.approx(roc_auc_score(truth, peaks))
    for name, expected in (
        ("auroc", roc_auc_score(truth, peaks)),
        ("f1", f1_score(truth, peaks > 1)),
        ("balanced_accuracy", balanced_accuracy_score(truth, peaks > 1)),
    ):
        assert found[name]["value"] == pytest.approx(expected)
        assert 0 <= found[name]["low"] <= found[name]["value"] <= found[name]["high"] <= 1
        assert found[name]["low"] < found[name]["high"]


def test_only_an_alarm_from_the_onset_on_detects():
    label = Label(False, onset_frame=12)
    found = at_one([case(scores, label) for scores in ([2, 0, 0, 0], [0, 0, 2, 0], [2, 0, 0, 2], [1] * 4)])
    assert found["detection_rate"]["value"] == 0.5
    assert found["early_alarm_rate"]["value"] == 0.5
    assert found["time_to_alarm"]["value"] == pytest.approx(0.05)
    assert found["false_alarm_rate"] is found["f1"] is None
    assert metrics.peak_auroc([case([9, 0, 0], label), case([1, 1, 1])])["value"] == 0


def test_modes_of_one_name_in_two_categories_stay_apart():
    labels = [Label(False, None, "grasp", "slip"), Label(False, None, "drive", "slip")]
    modes = at_one([case([2], labels[0]), case([0], labels[1]), case([2], labels[1]), case([0])])["by_mode"]
    assert [(m["category"], m["failures"], m["detection_rate"]["value"]) for m in modes] == [
        ("drive", 2, 0.5),
        ("grasp", 1, 1.0),
    ]


def test_no_cases_give_no_figures():
    assert not any(at_one([]).values())
    assert metrics.peak_auroc([]) is metrics.equal_length_auroc([]) is None


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_score_that_is_not_finite_is_an_alarm_and_never_calibrates(broken):
    cases = [case([0, broken], FAILURE), case([broken, 0]), *(case([k, k]) for k in range(20))]
    assert metrics.peak_auroc(cases)["value"] == pytest.approx(20.5 / 21)
    drawn = metrics.over_draws(cases, 0.05, 19)
    assert drawn["detection_rate"]["value"] == 1
    assert drawn["false_alarm_rate"]["value"] >= 0.5


def test_length_fools_the_peak_and_the_timer_but_not_the_equal_length_auroc():
    random = np.random.default_rng(0)
    cases = [case(random.normal(size=200), FAILURE) for _ in range(100)]
    cases += [case(random.normal(size=20)) for _ in range(100)]
    assert metrics.peak_auroc(cases)["low"] > 0.8
    fair = metrics.equal_length_auroc(cases)
    assert fair["low"] < 0.5 < fair["high"]
    assert metrics.peak_auroc(metrics.timer(cases))["value"] == 1
    assert metrics.equal_length_auroc(metrics.timer(cases))["value"] == 0.5


def test_each_task_is_cut_to_its_own_shortest():
    cases = [case([0], task="short"), case([0, 0, 0]), case([0, 0, 5, 0], FAILURE)]
    assert metrics.equal_length_auroc(cases)["value"] == 1


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_a_rate_has_jeffreys_interval(hits):
    found = at_one(of_peaks([2] * hits + [0] * (20 - hits), []))["detection_rate"]
    low, high = beta.interval(0.95, hits + 0.5, 20.5 - hits)
    assert (found["low"], found["high"]) == pytest.approx((low, high), abs=0.002)


@pytest.mark.parametrize("shift", [1.0, 3.5])
def test_the_auroc_interval_covers_the_truth_even_near_one(shift):
    random, truth = np.random.default_rng(0), norm.cdf(shift / np.sqrt(2))
    samples = (of_peaks(random.normal(shift, size=12), random.normal(size=12)) for _ in range(80))
    assert (
        np.mean([item["low"] <= truth <= item["high"] for item in map(metrics.peak_auroc, samples)]) >= 0.92
    )


@pytest.mark.parametrize("band", [False, True])
def test_draws_keep_the_false_alarm_bound_and_use_it(band):
    random = np.random.default_rng(0)
    cases = [case(random.normal(size=8), SUCCESS) for _ in range(40)]
    cases += [case(random.normal(size=8) + 20, FAILURE) for _ in range(10)]
    found = metrics.over_draws(cases, 0.2, metrics.draw_size(40, 0.2, band), band)
    false = found["false_alarm_rate"]["value"]
    assert 0.17 < false < 0.225
    assert found["detection_rate"]["value"] == 1
    assert found["f1"]["value"] == pytest.approx(20 / (20 + 40 * false))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(0, 300), st.sampled_from([0.01, 0.05, 0.07, 0.2, 0.5, 0.9]), st.booleans())
def test_a_draw_is_enough_to_calibrate_and_leaves_a_success_to_judge(successes, alpha, band):
    size, needed = metrics.draw_size(successes, alpha, band), episodes_needed(alpha, band)
    assert size is None if successes <= needed else needed <= size < successes
