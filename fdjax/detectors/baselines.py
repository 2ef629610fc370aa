"""What the world model is compared with. Each asks only whether the newest frame looks familiar."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.compute import ScoreSettings
from fdjax.config.settings import ModelSettings
from fdjax.detectors.frame_network import FrameNetwork
from fdjax.detectors.protocol import Detector, Example, NoSettings, WindowShape
from fdjax.detectors.world_model.network import Frames
from fdjax.flow.matching import flow_matching_loss
from fdjax.nn.weights import Init
from fdjax.runtime.score.trace import Evidence
from fdjax.runtime.score.windows import Window

_NEIGHBOURS = 4096
_RANDOM_FEATURES = 32


class LogpZO(Detector):
    """An unconditional flow from frames to noise, taken in one step."""

    Settings = ModelSettings

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        self.network = FrameNetwork(shape, shape.channels, settings, dtype, init)

    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]:
        return flow_matching_loss(self.network, example.window.target, key)

    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence:
        # The published flow starts at the data; ours ends there, so its velocity has the other sign.
        return Evidence.of(window.target - self.network(window.target, jnp.ones(())))


class RandomDistillation(Detector):
    """RND: how badly a trained network imitates a frozen random one."""

    Settings = ModelSettings

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        self.student = FrameNetwork(shape, _RANDOM_FEATURES, settings, dtype, init)
        self.graph, teacher = nnx.split(FrameNetwork(shape, _RANDOM_FEATURES, settings, dtype, init))
        leaves, self.tree = jax.tree.flatten(teacher)
        # Not parameters, so that weight decay leaves them alone too.
        self.teacher = nnx.List([nnx.Variable(leaf) for leaf in leaves])

    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]:
        return jnp.square(self._error(example.window.target)).mean()

    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence:
        return Evidence.of(self._error(window.target))

    def _error(self, frames: Frames) -> Float[Array, "camera rows columns feature"]:
        teacher = nnx.merge(self.graph, jax.tree.unflatten(self.tree, [leaf[...] for leaf in self.teacher]))
        return self.student(frames, jnp.zeros(())) - teacher(frames, jnp.zeros(()))


class NearestNeighbour(Detector):
    """The distance to the nearest of a sample of training frames."""

    learns = False

    def __init__(self, shape: WindowShape, settings: NoSettings, dtype: DTypeLike, init: Init) -> None:
        self.frames: nnx.Variable[np.ndarray] = nnx.Variable(
            np.zeros((_NEIGHBOURS, shape.cameras, shape.rows, shape.columns, shape.channels), np.float32)
        )

    def remember(self, windows: Window) -> None:
        self.frames = nnx.Variable(np.resize(windows.target, self.frames[...].shape))

    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]:
        return self.evidence(example.window, ScoreSettings()).surprise.mean()

    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence:
        known = self.frames[...]
        distances = jnp.square(known).sum(axis=(2, 3, 4)) - 2 * jnp.einsum(
            "nvrcd,vrcd->nv", known, window.target
        )
        nearest = known[distances.argmin(axis=0), jnp.arange(known.shape[1])]
        return Evidence.of(window.target - nearest)
