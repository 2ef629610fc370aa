from functools import partial

import jax
import numpy as np
from flax import nnx

from fdjax.config.settings import ModelSettings
from fdjax.detectors.world_model.blocks import Stack
from fdjax.nn.weights import initialised


def test_rematerialising_keeps_the_gradient_and_stores_less_for_it():
    settings = ModelSettings(width=8, heads=2, mlp=64, dropout=0.5)
    stack = initialised(partial(Stack, settings, 1, False, np.float32), 0)
    stack.modulation.bias = nnx.Param(np.ones(14 * 8, np.float32))
    x = np.random.default_rng(0).standard_normal((1, 32, 8), np.float32)
    gradients, stored = [], []
    for rematerialise in (False, True):
        stack.set_attributes(rematerialise=rematerialise)

        def loss(stack):
            return (stack(x, [None], x[0, 0], jax.random.key(0)) * x).sum()

        gradients.append(jax.tree.leaves(jax.jit(jax.grad(loss))(stack)))
        residuals = jax.eval_shape(lambda stack: jax.vjp(loss, stack)[1], stack)
        stored.append(sum(leaf.size for leaf in jax.tree.leaves(residuals)))
    for plain, again in zip(*gradients, strict=True):
        np.testing.assert_allclose(again, plain, atol=1e-3)
    assert stored[1] < stored[0] / 2
