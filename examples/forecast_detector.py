"""A detector that forecasts each patch with a small MLP, and is surprised by its squared error.

    fdjax train DEMOS --out RUN --plugin examples/forecast_detector.py \\
        --detector forecast_detector:Forecast --detector_options.width 128
"""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx

import fdjax


class Forecast(fdjax.Detector):
    @dataclass(frozen=True)
    class Settings:
        width: int = 64

    uses_channels = True  # Otherwise the score would be the plain sum of the surprise.
    torch_model = "forecast_detector_torch:Forecast"  # Only `fdjax export` needs it.

    def __init__(self, shape: fdjax.WindowShape, settings: Settings, dtype, init: fdjax.Init):
        def linear(inputs, outputs):
            return nnx.Linear(inputs, outputs, dtype=dtype, rngs=init.rngs)

        self.past = linear(shape.history * shape.channels, settings.width)
        self.actions = linear(shape.horizon * shape.action_features, settings.width)
        self.positions = nnx.Param(init((shape.cameras, shape.rows, shape.columns, settings.width), 0.02))
        self.change = linear(settings.width, shape.channels)

    def loss(self, example: fdjax.Example, key):
        return jnp.square(self.error(example.window)).mean()

    def evidence(self, window: fdjax.Window, settings) -> fdjax.Evidence:
        return fdjax.Evidence.of(self.error(window))

    def error(self, window: fdjax.Window):
        """Of one window, as (camera, rows, columns, channel). fdjax maps it over batches and devices."""
        past = jnp.concatenate(list(window.history.swapaxes(0, 1)), axis=-1)
        hidden = self.past(past) + self.positions[...] + self.actions(window.actions.reshape(1, 1, 1, -1))
        return window.target - window.history[:, -1] - self.change(nnx.relu(hidden))
