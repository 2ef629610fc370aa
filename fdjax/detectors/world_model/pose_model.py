"""The question the other way round: could this view go with these joints, this motion and this command?"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, Key, PRNGKeyArray

from fdjax.config.detector import PoseSettings
from fdjax.detectors.protocol import WindowShape
from fdjax.flow.matching import flow_matching_loss
from fdjax.flow.ode import to_noise
from fdjax.nn.layers import Linear, Mlp, dropout
from fdjax.nn.weights import Init

FOLDS = 4

_COURSE_WEIGHT = 6.0
_SPREAD_WEIGHT = 0.02
_FLOW_WEIGHT = 0.3
_LEAST_VARIANCE = 1e-3
# Noise in the flow's data shrinks their covariance toward its diagonal, which a few dozen episodes need.
_SHRINKAGE = 0.4

View = Float[Array, "camera rows columns channel"]


class PoseExample(NamedTuple):
    view: Float[Any, "*batch camera rows columns channel"]
    target: Float[Any, "*batch value"]
    """The features, then the phase from -1 to 1, and the ending."""
    fold: Int[Any, "*batch"]


class _FoldedLinear(nnx.Module):
    """A layer for each fold."""

    def __init__(self, inputs: int, outputs: int, deviation: float, init: Init) -> None:
        self.kernel = nnx.Param(init((FOLDS, inputs, outputs), deviation))
        self.bias = nnx.Param(np.zeros((FOLDS, outputs), np.float32))

    def __call__(self, x: Float[Array, "fold inputs"]) -> Float[Array, "fold outputs"]:
        return jnp.einsum("fi,fio->fo", x, self.kernel[...]) + self.bias[...]


class PoseModel(nnx.Module):
    """Regressors that each leave a fold of the episodes out, and a flow over what they miss there.

    It is small, so it runs in float32 at any precision.
    """

    def __init__(self, shape: WindowShape, features: int, settings: PoseSettings, init: Init) -> None:
        width, latents = settings.width, shape.cameras * shape.rows * shape.columns * shape.channels
        self.stem = Linear(latents, FOLDS * width, jnp.float32, init)
        self.hidden = _FoldedLinear(width, width, width**-0.5, init)
        self.head = _FoldedLinear(width, features + 2, 0.0, init)
        self.log_spread = nnx.Param(np.zeros(features, np.float32))
        self.shear = Linear(2 * features, features, jnp.float32, init, zero=True)
        self.bend = Mlp(2 * features + 5, width, features, jnp.float32, init, zero=True)
        self.dropout = settings.dropout

    def loss(self, example: PoseExample, key: PRNGKeyArray) -> Float[Array, ""]:
        view, target = example.view.astype(jnp.float32), example.target
        dropout_key, noise_key, flow_key = jax.random.split(key, 3)
        weights = jnp.ones(len(target)).at[-2:].set(_COURSE_WEIGHT)
        errors = jax.vmap(lambda estimate: jnp.mean(weights * jnp.square(estimate - target)))(
            self._estimates(dropout(view, self.dropout, dropout_key))
        )
        unseen = jax.lax.stop_gradient(self._estimates(view))[example.fold]
        missed, spread = (target - unseen)[:-2], self._spread
        likelihood = (jnp.square(missed) + _LEAST_VARIANCE) / (2 * jnp.square(spread)) + jnp.log(spread)
        noise = jax.random.normal(noise_key, missed.shape)
        data = (1 - _SHRINKAGE) ** 0.5 * missed / jax.lax.stop_gradient(spread) + _SHRINKAGE**0.5 * noise
        return (
            jnp.mean(errors * (jnp.arange(FOLDS) != example.fold))
            + _SPREAD_WEIGHT * likelihood.mean()
            + _FLOW_WEIGHT * flow_matching_loss(partial(self._velocity, unseen), data, flow_key)
        )

    def evidence(
        self, view: View, features: Float[Array, "feature"], fold: Int[Array, ""] | None = None
    ) -> Float[Array, "value"]:
        """The noise, the phase and the ending: by all regressors, or by the one that left `fold` out."""
        estimates = self._estimates(view.astype(jnp.float32))
        estimate = estimates.mean(axis=0) if fold is None else estimates[fold]
        missed = (features - estimate[:-2]) / self._spread
        return jnp.concatenate(
            [to_noise(partial(self._velocity, estimate), missed, "kutta38", 1), estimate[-2:]]
        )

    @property
    def _spread(self) -> Float[Array, "feature"]:
        # It has far to go, and Adam moves every parameter at one pace.
        return jnp.exp(10 * self.log_spread[...])

    def _estimates(self, view: View) -> Float[Array, "fold value"]:
        x = jax.nn.gelu(self.stem(view.ravel())).reshape(FOLDS, -1)
        return self.head(x + jax.nn.gelu(self.hidden(x)))

    def _velocity(
        self, estimate: Float[Array, "value"], point: Float[Array, "feature"], time: Float[Array, ""]
    ) -> Float[Array, "feature"]:
        """That of a standard normal, with a linear and a general correction."""
        times = jnp.stack([time, jnp.sin(3 * time), jnp.cos(3 * time)])
        sheared = self.shear(jnp.concatenate([4 * time * (1 - time) * point, time * point]))
        standard = (2 * time - 1) / (time**2 + (1 - time) ** 2) * point
        return standard + sheared + self.bend(jnp.concatenate([point, times, estimate]))


def batch_pose_loss(model: PoseModel, examples: PoseExample, keys: Key[Array, "batch"]) -> Float[Array, ""]:
    return jax.vmap(model.loss)(examples, keys).mean()


def out_of_fold(model: PoseModel, examples: PoseExample) -> Float[Array, "batch value"]:
    return jax.vmap(model.evidence)(examples.view, examples.target[:, :-2], examples.fold)
