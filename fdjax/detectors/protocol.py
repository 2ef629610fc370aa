"""What every detector is: a loss to train on successes, and a surprise for each patch of a window."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.compute import ScoreSettings
from fdjax.runtime.score.windows import Window


class Example(NamedTuple):
    window: Window
    decoy: Float[Any, "*batch horizon feature"]
    """Another window's actions."""

    @classmethod
    def paired(cls, windows: Window) -> "Example":
        """On the host, within the global batch, so that the pairs are the same on any number of devices."""
        return cls(windows, np.roll(windows.actions, 1, axis=0))


class Evidence(NamedTuple):
    surprise: Float[Any, "*batch camera rows columns"]
    """Not negative. Its sum over a camera's patches is the method's published score."""
    log_std: Float[Any, "*batch camera"]
    """The mean log of the spread that the forecast allowed; 0 for a model without one."""

    @classmethod
    def of(cls, error: Float[Array, "camera rows columns channel"]) -> "Evidence":
        return cls(jnp.square(error).sum(axis=-1), jnp.zeros(len(error)))


class Detector(nnx.Module):
    """Sees one window at a time, so a score cannot depend on its batch mates or on later frames."""

    learns: ClassVar[bool] = True
    """Whether it has parameters to train."""

    def remember(self, windows: Window) -> None:
        """Take what needs no gradient from a batch of training windows."""

    @abstractmethod
    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]: ...

    @abstractmethod
    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence: ...


def batch_loss(detector: Detector, examples: Example, keys: PRNGKeyArray) -> Float[Array, ""]:
    return jax.vmap(detector.loss)(examples, keys).mean()


def batch_evidence(detector: Detector, windows: Window, settings: ScoreSettings) -> Evidence:
    return jax.vmap(lambda window: detector.evidence(window, settings))(windows)
