from functools import partial

import jax
import numpy as np
import pytest

from fdjax.nn import attention
from fdjax.nn.attention import Attention
from fdjax.nn.layers import dropout
from fdjax.nn.weights import initialised, restored, tensors_of

RANDOM = np.random.default_rng(0)
BUILD = partial(Attention, 6, 2, np.float32)
WEIGHTS = {
    name: RANDOM.standard_normal(value.shape, np.float32)
    for name, value in tensors_of(initialised(BUILD, 0)).items()
}


def textbook(x, other):
    def heads(name, tokens):
        values = (tokens @ WEIGHTS[f"{name}.kernel"] + WEIGHTS[f"{name}.bias"]).reshape(-1, 2, 3)
        return values if name == "value" else values / np.sqrt(np.square(values).mean(-1, keepdims=True))

    weights = np.exp(
        np.einsum("qhd,khd->qhk", heads("query", x), heads("key", other) * WEIGHTS["gain"]) / 3**0.5
    )
    mixed = np.einsum("qhk,khd->qhd", weights / weights.sum(-1, keepdims=True), heads("value", other))
    return mixed.reshape(-1, 6) @ WEIGHTS["out.kernel"] + WEIGHTS["out.bias"]


def test_all_three_forms_are_the_textbooks_attention():
    x = np.random.default_rng(1).standard_normal((4, 5, 6), np.float32)

    @jax.jit
    def forms(layer):
        return (
            layer(x[0]),
            layer.recall(x[0], layer.remember(x[1, :3])),
            layer.over_frames(x, slice(1, 3))[:, 2],
        )

    expected = textbook(x[0], x[0]), textbook(x[0], x[1, :3]), textbook(x[1:3, 2], x[:, 2])
    for result, wanted in zip(forms(restored(BUILD, WEIGHTS)), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4)


def test_padding_the_heads_for_cudnn_changes_nothing(monkeypatch):
    real, depths = jax.nn.dot_product_attention, []

    def on_the_cpu(*parts, scale, implementation):
        depths.append(parts[0].shape[-1])
        with jax.numpy_rank_promotion("allow"):
            return real(*parts, scale=scale)

    monkeypatch.setattr(jax.nn, "dot_product_attention", on_the_cpu)
    parts = np.random.default_rng(1).standard_normal((3, 2, 2, 5, 2, 63), np.float32)
    np.testing.assert_allclose(
        jax.jit(attention._fused)(*parts), jax.jit(attention._plain)(*parts), atol=1e-5
    )
    assert depths == [64]


def test_dropout_drops_its_share_independently_of_place_and_key():
    drop = jax.jit(lambda seed: dropout(np.ones((256, 256), np.float32), 0.1, jax.random.key(seed)))
    first, second = np.asarray(drop(0)), np.asarray(drop(1))
    assert (first == 0).mean() == pytest.approx(0.1, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
