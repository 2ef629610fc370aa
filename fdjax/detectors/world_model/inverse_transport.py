"""FoMo-FD: could these actions have caused what the camera saw?"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from fdjax.config.compute import ScoreSettings
from fdjax.config.settings import ModelSettings
from fdjax.detectors.protocol import Detector, Example, WindowShape
from fdjax.detectors.world_model.network import WorldModel
from fdjax.flow.matching import flow_matching_loss, flow_time
from fdjax.flow.ode import to_data, to_noise
from fdjax.nn.weights import Init
from fdjax.runtime.score.trace import Evidence
from fdjax.runtime.score.windows import Window

_CONTRAST_SHARPNESS = 10.0


class InverseTransport(Detector):
    Settings, uses_channels, torch_model = ModelSettings, True, "world_model"
    training_only = r"model\.branches\.\d+\.next_head\."

    def __init__(self, shape: WindowShape, settings: ModelSettings, dtype: DTypeLike, init: Init) -> None:
        self.model = WorldModel(shape, settings, dtype, init)

    def loss(self, example: Example, key: PRNGKeyArray) -> Float[Array, ""]:
        window = example.window
        context_key, flow_key, dropout_key, next_key = jax.random.split(key, 4)
        context = self.model.context(window.history, window.actions, context_key)
        missed = (window.target - context.mean) / context.spread
        velocity = partial(self.model.velocity, context, key=dropout_key)
        loss = flow_matching_loss(velocity, jax.lax.stop_gradient(missed), flow_key)
        if self.model.settings.layout == "fast":
            loss += (jnp.square(missed) / 2 + jnp.log(context.spread)).mean()
            if weight := self.model.settings.contrast_weight:
                # In smooth demonstrations the history nearly foretells the motion, and actions go unheeded.
                misled = self.model.context(window.history, example.decoy, context_key)
                own, other = (
                    jnp.square(window.target - each.mean).mean() + 1e-6 for each in (context, misled)
                )
                loss += weight * jax.nn.softplus(_CONTRAST_SHARPNESS * jnp.log(own / other))
        if weight := self.model.settings.next_frame_weight:
            time = flow_time(flow_key) if self.model.settings.layout == "paper" else jnp.zeros(())
            loss += (
                weight * jnp.square(self.model.next_frame(context, time, next_key) - window.following).mean()
            )
        return loss

    def evidence(self, window: Window, settings: ScoreSettings) -> Evidence:
        context = self.model.context(window.history, window.actions)
        missed = (window.target - context.mean) / context.spread
        velocity = partial(self.model.velocity, context)
        if settings.readout == "forward":
            guess = to_data(velocity, jnp.zeros_like(missed), settings.solver, settings.steps)
            return Evidence.of((guess - missed) * context.spread)
        noise = to_noise(velocity, missed, settings.solver, settings.steps)
        return Evidence(jnp.square(noise).sum(axis=-1), jnp.log(context.spread).mean(axis=(1, 2, 3)))
