"""An episode's light and camera mounts, which change the pictures and never the physics."""

import numpy as np
from jaxtyping import Float

from fdjax.sim.state import Vector


class Look:
    """In a tidy room every episode looks the same. In a messy one, each has its own look, which drifts."""

    def __init__(self, rng: np.random.Generator, messy: bool) -> None:
        amount = float(messy)
        self.light_direction = np.array([-0.3, 0.3, -1.0]) + amount * rng.uniform(-0.4, 0.4, 3)
        self.mount_shift = amount * rng.normal(0, 0.0015, 3)
        self._mount_turn = amount * rng.normal(0, np.radians(1.0), 3)
        self._colour = 1 + amount * (rng.uniform(-0.25, 0.15) + rng.uniform(-0.05, 0.05, 3))
        self._drift = amount * rng.uniform(0.03, 0.12)
        self._shake = amount * np.radians(0.2)
        self._hertz = np.append(rng.uniform(2, 4.5, 3), rng.uniform(0.08, 0.3))
        self._phase = rng.uniform(0, 2 * np.pi, 4)

    def light(self, time: float) -> Float[np.ndarray, "3"]:
        """The gain on red, green and blue."""
        return self._colour * (1 + self._drift * self._waves(time)[3])

    def mount_turn(self, time: float) -> Vector:
        """A camera's rotation vector from its usual aim."""
        return self._mount_turn + self._shake * self._waves(time)[:3]

    def _waves(self, time: float) -> Float[np.ndarray, "4"]:
        return np.sin(2 * np.pi * self._hertz * time + self._phase)
