"""A regression that compiles in a moment, with a weight large enough to be sharded."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from fdjax.cluster import hosts
from fdjax.config.training import ClusterSettings, TrainSettings
from fdjax.training.loop import Fit, fit

BATCH, INPUTS, WIDTH = 8, 32, 48


class Network(nnx.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        self.first = nnx.Param(0.2 * random.standard_normal((INPUTS, WIDTH), np.float32))
        self.second = nnx.Param(0.2 * random.standard_normal((WIDTH, 1), np.float32))

    def loss(self, batch, keys):
        guess = jnp.tanh(batch @ self.first[...]) @ self.second[...]
        return jnp.square(guess[:, 0] - batch[:, 0] + 0.1 * jax.vmap(jax.random.normal)(keys)).mean()


def batches(start, stop, before=lambda step: None):
    for step in range(start, stop):
        before(step)
        batch = np.random.default_rng(step).standard_normal((BATCH, INPUTS), np.float32)
        yield np.split(batch, hosts.count())[hosts.index()]


def trained(folder, before=lambda step: None, **cluster):
    """The weights after 40 steps. `before` is called as each step's batch is made."""
    stage = Fit(
        "network",
        TrainSettings(steps=40, batch=BATCH, learning_rate=0.01, checkpoint_every=15),
        0,
        lambda *span: batches(*span, before),
        batches,
        folder / "checkpoints",
        folder / "logs",
        ClusterSettings(**cluster),
    )
    network = Network()
    fit(network, Network.loss, stage)
    return np.concatenate([network.first[...].ravel(), network.second[...].ravel()])
