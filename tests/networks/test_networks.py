from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx

from fdjax.config.loading import load_settings
from fdjax.detectors.choice import build_detector
from fdjax.detectors.protocol import Example, WindowShape, batch_evidence, batch_loss
from fdjax.encoders.vae import _grouped_convolution, _shifted_sum, usage_penalty
from fdjax.errors import UserError
from fdjax.nn.weights import initialised, restored, tensors_of
from fdjax.runtime.score.windows import Window

SHAPE = WindowShape(cameras=2, rows=2, columns=3, channels=2, action_features=3, history=4, horizon=4)
SMALL = {
    "model.width": 12,
    "model.depth": 1,
    "model.heads": 2,
    "model.mlp": 8,
    "compute.precision": "float32",
}


def windows(seed, shape=SHAPE, count=2):
    random, frame = np.random.default_rng(seed), (shape.rows, shape.columns, shape.channels)
    views = (shape.cameras, *frame)
    shapes = [(shape.cameras, 4, *frame), (4, shape.action_features), views, views]
    return Window(*(random.standard_normal((count, *each), np.float32) for each in shapes))


def shaken(overrides):
    """With no weight left at zero, as after training."""
    settings = load_settings("small", SMALL | overrides)
    build, random = partial(build_detector, SHAPE, settings), np.random.default_rng(0)
    tensors = tensors_of(initialised(build, 0))
    moved = {
        name: value + 0.1 * random.standard_normal(value.shape, np.float32) for name, value in tensors.items()
    }
    return restored(build, moved), jax.jit(lambda *inputs: batch_evidence(*inputs, settings.score).surprise)


@pytest.mark.parametrize(
    ("layout", "cross_attention", "modulation"),
    [
        ("fast", False, False),
        ("fast", True, False),
        ("fast", False, True),
        ("published", True, True),
        ("paper", True, False),
    ],
)
def test_actions_reach_the_score_through_either_pathway_alone(layout, cross_attention, modulation):
    detector, surprise = shaken(
        {"model.layout": layout, "model.cross_attention": cross_attention, "model.modulation": modulation}
    )
    batch, other = windows(0), windows(1)
    own = surprise(detector, batch)
    assert np.allclose(surprise(detector, batch._replace(actions=other.actions)), own) != (
        cross_attention or modulation
    )
    assert not np.allclose(surprise(detector, batch._replace(history=other.history)), own)
    # Neither the frames in between, nor the batch mates, nor the other camera, have any say.
    mixed = jax.tree.map(lambda ours, theirs: np.stack([ours[0], theirs[1]]), batch, other)
    mixed.target[:, 1] = 0
    np.testing.assert_array_equal(
        surprise(detector, mixed._replace(following=other.following))[0, 0], own[0, 0]
    )


def test_bfloat16_arithmetic_keeps_float32_weights_and_scores():
    exact, surprise = shaken({})
    rounded, _ = shaken({"compute.precision": "bfloat16"})
    assert {value.dtype for value in tensors_of(rounded).values()} == {np.dtype(np.float32)}
    result, expected = surprise(rounded, windows(0)), surprise(exact, windows(0))
    assert result.dtype == np.float32
    assert 0 < np.abs(result - expected).sum() / expected.sum() < 0.02


@pytest.mark.parametrize("preset", ["small", "base", "paper"])
def test_each_preset_has_a_gradient_for_every_weight(preset):
    settings = load_settings(preset, {"compute.precision": "bfloat16", "model.depth": 1})
    shape = WindowShape(1, 16, 16, settings.vae.channels, 6 * settings.data.substeps, 4, 4)
    graph, state = nnx.split(initialised(partial(build_detector, shape, settings), 0))
    keys = jax.random.split(jax.random.key(0), 2)
    gradient = jax.eval_shape(
        jax.grad(
            lambda state: batch_loss(
                nnx.merge(graph, state), Example(windows(0, shape), windows(1, shape).actions), keys
            )
        ),
        state,
    )
    assert [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(gradient)] == [
        (leaf.shape, np.float32) for leaf in jax.tree.leaves(state)
    ]


def test_weights_of_another_shape_are_refused():
    with pytest.raises(UserError, match="do not fit"):
        restored(
            partial(build_detector, SHAPE, load_settings("small", SMALL)),
            tensors_of(shaken({"model.mlp": 4})[0]),
        )


@pytest.mark.parametrize("side", [3, 4, 7])
def test_the_cpus_depthwise_convolution_is_the_accelerators(side):
    random = np.random.default_rng(0)
    x, kernel = (
        random.standard_normal((2, 5, 6, 3), np.float32),
        random.standard_normal((side, side, 1, 3), np.float32),
    )
    np.testing.assert_allclose(jax.jit(_shifted_sum)(x, kernel), _grouped_convolution(x, kernel), atol=1e-5)


def test_the_usage_penalty():
    assert usage_penalty(np.full(4, 3.0)) == pytest.approx(0, abs=1e-6)
    assert usage_penalty(np.array([1.0, 0, 0, 0])) == pytest.approx(np.log(4) + 4 * 3 * 0.125**2, rel=1e-4)
