"""The estimator's two forms, its examples and its channel."""

from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.config.settings import Settings
from fdjax.detectors.protocol import WindowShape
from fdjax.nn.weights import initialised, restored, tensors_of
from fdjax.progress.examples import Labelled, plain_example
from fdjax.progress.fitting import LabelledProgress
from fdjax.progress.labelled import LabelledEpisode
from fdjax.progress.network import ProgressNetwork
from fdjax.progress.train import _split
from fdjax.runtime.score.members import Ticks
from fdjax.runtime.score.progress import ProgressEstimator, shortfall, task_features
from fdjax.runtime.score.trajectory import Trajectory
from fdjax.runtime.verdict import Fault

RANDOM = np.random.default_rng(0)
BUILD = partial(ProgressNetwork, WindowShape(2, 2, 3, 4, 1, 4, 4), (1, 2), (0.5, 3), 8)
TENSORS = {
    name: value + 0.1 * RANDOM.standard_normal(value.shape, np.float32)
    for name, value in tensors_of(initialised(BUILD, 0)).items()
}
ESTIMATOR = ProgressEstimator({"pace": 0.02}, TENSORS)
LATENTS, STATES = (
    RANDOM.standard_normal((2, 90, 2, 3, 4), np.float32),
    RANDOM.standard_normal((90, 2), np.float32),
)


def ticks(part=slice(None)):
    return Ticks(tuple(LATENTS[:, part]), STATES[part], {})


def test_numpy_gives_what_was_trained():
    inputs = (LATENTS.swapaxes(0, 1)[None], STATES[None], task_features("Stack it")[None])
    logits = np.asarray(jax.jit(restored(BUILD, TENSORS).__call__)(*inputs))[0]
    scores = ESTIMATOR.watch("stack  it.")(ticks())
    np.testing.assert_allclose(scores.progress, 1 / (1 + np.exp(-logits[:, 0])), atol=1e-5)
    assert (scores.done == (logits[:, 1] > 0)).all()


@given(st.sets(st.integers(1, 89)))
def test_it_is_causal_and_alike_however_the_ticks_come(cuts):
    watch, edges = ESTIMATOR.watch(""), sorted(cuts)
    parts = [watch(ticks(slice(*ends))) for ends in zip([0, *edges], [*edges, 90], strict=True)]
    np.testing.assert_allclose(np.hstack(parts), np.array(ESTIMATOR.watch("")(ticks())), atol=1e-5)


def test_the_order_of_the_tasks_words_counts():
    one, other = (ESTIMATOR.watch(task)(ticks()).progress for task in ("red on blue", "blue on red"))
    assert np.abs(one - other).max() > 0.01


def test_broken_input_is_a_fault():
    with pytest.raises(Fault):
        ESTIMATOR.watch("")(ticks()._replace(states=STATES * np.nan))


def test_the_channel_rises_on_a_fall_and_on_a_stall_but_not_at_the_end():
    def peak(*corners):
        return shortfall(np.interp(np.arange(100), [0, 25, 50, 99], corners), 0.02).max()

    assert peak(0, 0.5, 1, 1) == 0
    assert peak(0, 0.5, 0.5, 0.5) > 0.2
    assert peak(0, 0.5, 0, 1) >= 0.5


@pytest.mark.parametrize("length", [8, 40, 200])
@pytest.mark.parametrize("rewinds", [False, True])
def test_labels_follow_the_frames_and_only_rewind_goes_backward(length, rewinds):
    labels = np.arange(1, length + 1, dtype=np.float32) / length
    trajectory = Trajectory(
        (labels.reshape(-1, 1, 1, 1),), labels[1:, None, None], labels[:, None], labels[:, None]
    )
    examples = [
        plain_example(
            rewinds,
            Labelled(trajectory, "", seed % 2 == 0, labels),
            seed % length,
            np.random.default_rng(seed),
        )
        for seed in range(60)
    ]
    for example in examples:
        assert (
            example.latents.ravel().tolist() == example.states.ravel().tolist() == example.progress.tolist()
        )
    assert any((np.diff(example.progress) < 0).any() for example in examples) == rewinds
    assert not any(example.done.any() for example in examples[1::2])


def test_no_development_episode_has_a_sibling_in_training():
    def item(family, success):
        return LabelledProgress(
            LabelledEpisode(SimpleNamespace(meta=SimpleNamespace(family=family)), success), np.zeros(1)
        )

    known = {f"{family} {place}": item(str(family), place < 3) for family in range(10) for place in range(5)}
    trained, development = (
        {each.labelled.episode.meta.family for each in side} for side in _split(known, Settings())
    )
    assert (len(trained), len(development), trained & development) == (8, 2, set())
