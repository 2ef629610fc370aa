"""What every detector is: a loss to train on successes, and a surprise for each patch of a window."""

from abc import abstractmethod
from typing import ClassVar

import jax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ScoreSettings
from fdjax.data.clips import Window

Surprise = Float[Array, "camera rows columns"]


class Detector(nnx.Module):
    """Sees one window at a time, so a score cannot depend on its batch mates or on later frames."""

    learns: ClassVar[bool] = True
    """Whether it has parameters to train."""

    def remember(self, windows: Window) -> None:
        """Take what needs no gradient from a batch of training windows."""

    @abstractmethod
    def loss(self, window: Window, key: PRNGKeyArray) -> Float[Array, ""]: ...

    @abstractmethod
    def surprise(self, window: Window, settings: ScoreSettings) -> Surprise:
        """Not negative. Its sum over a camera's patches is the method's published score."""


def batch_loss(detector: Detector, windows: Window, keys: PRNGKeyArray) -> Float[Array, ""]:
    return jax.vmap(detector.loss)(windows, keys).mean()


def batch_surprise(
    detector: Detector, windows: Window, settings: ScoreSettings
) -> Float[Array, "batch camera rows columns"]:
    return jax.vmap(lambda window: detector.surprise(window, settings))(windows)
