"""FoMo-FD: could these actions have caused what the camera saw?"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.settings import ModelSettings, ScoreSettings
from fdjax.data.clips import Window
from fdjax.detectors.protocol import Detector, Surprise
from fdjax.flow.matching import Velocity, flow_matching_loss
from fdjax.flow.ode import to_data, to_noise
from fdjax.models.weights import Init
from fdjax.models.world_model import Context, Frames, WindowShape, WorldModel


class InverseTransport(Detector):
    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        self.model = WorldModel(shape, settings, dtype, init)

    def loss(self, window: Window, key: PRNGKeyArray) -> Float[Array, ""]:
        flow_key, dropout_key, next_key = jax.random.split(key, 3)
        context, target = self._context(window), self._modelled(window, window.target)
        loss = flow_matching_loss(self._velocity(context, dropout_key), target, flow_key)
        if weight := self.model.settings.next_frame_weight:
            guess = self.model.next_frame(context, jnp.zeros_like(target), next_key)
            loss += weight * jnp.square(guess - self._modelled(window, window.following)).mean()
        return loss

    def surprise(self, window: Window, settings: ScoreSettings) -> Surprise:
        velocity, target = self._velocity(self._context(window), None), self._modelled(window, window.target)
        if settings.readout == "forward":
            error = to_data(velocity, jnp.zeros_like(target), settings.solver, settings.steps) - target
            return jnp.square(error).sum(axis=-1)
        return jnp.square(to_noise(velocity, target, settings.solver, settings.steps)).sum(axis=-1)

    def _context(self, window: Window) -> Context:
        return self.model.context(window.history, window.actions, window.states[:-1])

    def _velocity(self, context: Context, key: PRNGKeyArray | None) -> Velocity:
        return lambda point, time: self.model.velocity(context, point, time, key)

    def _modelled(self, window: Window, frames: Frames) -> Frames:
        return frames - window.history[:, -1] if self.model.settings.residual else frames
