import hidden
import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fdjax
from fdjax.config.loading import load_settings
from fdjax.data.labels import Label
from fdjax.evaluation.alpha_sweep import ALPHAS, alpha_swept_area
from fdjax.evaluation.curves import Curve
from fdjax.evaluation.metrics import Case
from fdjax.probes.near_duplicates import dtw_distance
from fdjax.probes.pool import Rollout, split
from fdjax.probes.training import plan_probe
from fdjax.runtime.score.conformal import Threshold, conformal_threshold

MLP = hidden.QUICK | {"detector": "mlp"}
PATHS = arrays(float, st.tuples(st.integers(1, 6), st.just(2)), elements=st.integers(-5, 5))


@pytest.fixture(scope="module")
def contrast(tmp_path_factory):
    """Families of four. The visual sibling goes as the original does, only later; so does the joint one,
    but it alone fails.
    """
    episodes, fields = [], []
    for family in range(20):
        original, late = toy.episode(300 + family, 24), toy.episode(300 + family, 24)
        late.states = np.vstack([late.states[:1], late.states])
        late.actions = np.vstack([late.actions[:1], late.actions])
        failing = toy.Toy(original.states + np.float32(0.01), original.actions, original.frames)
        episodes += [original, late, toy.episode(400 + family, 24), failing]
        fields += [
            {"family": f"f{family}", "perturbation": kind} for kind in ("none", "visual", "language", "joint")
        ]
    root = tmp_path_factory.mktemp("data") / "contrast"
    return hidden.write(root, range(300, 380), [i % 4 == 3 for i in range(80)], fields, episodes)


def ids(recordings):
    return {item.episode_index for item in recordings}


@pytest.mark.slow
def test_siblings_stay_together_and_only_training_drops_near_duplicates(tmp_path, contrast):
    run = fdjax.train(contrast, tmp_path / "run", episodes="0:38", overrides=MLP)
    trained, held_out = ids(run.record.trained), ids(run.record.held_out)
    assert not {index // 4 for index in trained} & {index // 4 for index in held_out}
    assert ids(run.record.left_out) == set(range(1, 38, 4)) - held_out
    assert {index % 4 for index in trained} == {0, 2, 3} and {index % 4 for index in held_out} == {0, 1, 2, 3}

    with pytest.raises(fdjax.UserError, match=r"such as \[38\], or their siblings"):
        fdjax.calibrate(run.folder, contrast, episodes="38:80", alpha=0.2)
    with pytest.raises(fdjax.UserError, match="there are 10, since siblings count as one"):
        fdjax.calibrate(run.folder, contrast, episodes="40:80")
    for unperturbed, successes in ((True, 8), (False, 24)):
        fdjax.calibrate(run.folder, contrast, episodes="40:72", alpha=0.2, unperturbed=unperturbed)
        exported = fdjax.export_bundle(run.folder, tmp_path / "bundle").calibration
        assert (exported.episodes, exported.thresholds[""].count) == (successes, 6)
    counts = fdjax.evaluate(run.folder, contrast, tmp_path / "report").metrics["counts"]
    assert (counts["successes"], counts["failures"]) == (6, 10)


def test_training_can_leave_the_perturbed_rollouts_out(contrast, labelled):
    settings = load_settings("small", MLP | {"probe.contrast": False})
    record = plan_probe([contrast, labelled], settings, labels=None, episodes="0:36").record
    used = [item for item in (*record.trained, *record.held_out) if item.dataset == "contrast"]
    assert ids(used) == set(range(0, 36, 4))


@given(
    st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1),
    st.floats(0.05, 0.95),
    st.integers(0, 9),
)
def test_a_split_loses_nothing_and_cuts_no_family(members, share, seed):
    rollouts = [Rollout("", success, str(family), np.zeros((1, 1))) for family, success in members]
    rest, taken = split(rollouts, share, seed)
    assert rest and set(rest) | set(taken) == set(rollouts)
    assert not {item.family for item in rest} & {item.family for item in taken}


@given(PATHS, PATHS)
def test_dtw_is_the_textbooks(first, second):
    totals = np.full((len(first) + 1, len(second) + 1), np.inf)
    totals[0, 0] = 0
    for i, j in np.ndindex(len(first), len(second)):
        cost = np.sqrt(np.mean(np.square(first[i] - second[j])))
        totals[i + 1, j + 1] = cost + min(totals[i, j], totals[i + 1, j], totals[i, j + 1])
    assert dtw_distance(first, second) == pytest.approx(
        totals[-1, -1] / max(len(first), len(second)), abs=1e-9
    )


def test_the_bound_holds_with_siblings_that_score_alike():
    random, families = np.random.default_rng(0), np.repeat(np.arange(5), [1, 2, 4, 4, 8]).tolist()
    draws = random.standard_normal((3000, 6))
    peaks = draws[:, families] + 0.05 * random.standard_normal((3000, len(families)))

    def false_alarms(names):
        return np.mean(draws[:, 5] > [conformal_threshold(row, 0.2, names) for row in peaks.tolist()])

    assert 0.14 < false_alarms(families) < 0.21 < false_alarms(None)


def test_a_family_lies_on_one_side_of_the_bands_own_split():
    curves = list(np.random.default_rng(0).standard_normal((28, 10)))
    doubled = Threshold.band([curve for curve in curves for _ in range(2)], 0.05, np.arange(56) // 2)
    single = Threshold.band(curves, 0.05)
    assert doubled.count == single.count == 20
    np.testing.assert_allclose(doubled.centre, single.centre)


@pytest.mark.parametrize(("separation", "shift", "area"), [(9, 0, 0.8), (0, 0, 0.4), (9, 9, 0)])
def test_the_alpha_swept_area_judges_the_calibration_too(separation, shift, area):
    peaks = np.linspace(0, 1, 99)[:, None]
    thresholds = [Threshold.constant(list(peaks), alpha) for alpha in ALPHAS]
    cases = [
        Case(Curve(0, "", 1, np.zeros(1, int), peak + shift + separation * failed, ()), Label(not failed))
        for peak in peaks
        for failed in (False, True)
    ]
    assert alpha_swept_area(cases, lambda _: thresholds) == pytest.approx(area, abs=0.02)
    assert alpha_swept_area(cases, lambda _: []) is None
