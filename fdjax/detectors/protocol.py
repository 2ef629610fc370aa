"""What every detector is: a loss to train on successes, and a surprise for each patch of a window."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Key, PRNGKeyArray

from fdjax.config.compute import ScoreSettings
from fdjax.nn.weights import Init
from fdjax.runtime.score.trace import Evidence
from fdjax.runtime.score.windows import Window


@dataclass(frozen=True)
class WindowShape:
    """The sizes of a `Window`."""

    cameras: int
    rows: int
    columns: int
    channels: int
    """Of one patch's latent."""
    action_features: int
    """Of one tick's commands."""
    history: int
    horizon: int


@dataclass(frozen=True)
class NoSettings:
    """Of a detector that has none."""


class Example(NamedTuple):
    """What a detector learns from."""

    window: Window
    decoy: Float[Any, "*batch horizon feature"]
    """Another window's actions."""


class Detector(nnx.Module):
    """Sees one window at a time, so a score cannot depend on its batch mates or on later frames."""

    Settings: ClassVar[type] = NoSettings
    """A dataclass or a pydantic model with its own settings, which are given as `detector_options.NAME`."""
    learns: ClassVar[bool] = True
    """Whether it has parameters to train."""
    uses_channels: ClassVar[bool] = False
    """Whether the score is the largest of the channels. Otherwise it is the sum of the surprise."""
    torch_model: ClassVar[str] = ""
    """The same evidence in PyTorch, as `package.module:Name`. Without one, a run cannot be exported."""
    training_only: ClassVar[str] = ""
    """A regular expression for the names of the tensors that an export leaves behind."""

    @abstractmethod
    def __init__(self, shape: WindowShape, settings: Any, dtype: DTypeLike, init: Init) -> None:
        """`settings` is a `Settings`, and `dtype` the precision for the arithmetic."""

    def remember(self, windows: Window) -> None:
        """Take what needs no gradient from a batch of training windows."""

    @abstractmethod
    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]:
        """Of one example. Draw all randomness, such as dropout's, from `key`."""

    @abstractmethod
    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence:
        """Of one window."""


def batch_loss(detector: Detector, examples: Example, keys: Key[Array, "batch"]) -> Float[Array, ""]:
    return jax.vmap(detector.loss)(examples, keys).mean()


def batch_evidence(detector: Detector, windows: Window, settings: ScoreSettings) -> Evidence:
    evidence = jax.vmap(lambda window: detector.evidence(window, settings))(windows)
    return jax.tree.map(lambda part: part.astype(jnp.float32), evidence)
