"""The wrist camera fails, and the controller acts on what it believes as a result."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from fdjax.data.formats.video import Image
from fdjax.sim.faults import signs
from fdjax.sim.faults.fault import Fault
from fdjax.sim.perception import Percept
from fdjax.sim.state import Vector


class Blinding(Fault):
    """The controller keeps the last percept from before the fault, with the error that it had then."""

    category = "sensing_actuation"
    signs = (signs.picture_changed,)

    def draw(self) -> None:
        self.start = self.while_held(0.2, 0.45) if self.subtle else self.until_held(0.45)
        self.seconds = self.brief((1.0, 1.6))

    def perceive(self, percepts: list[Percept]) -> Percept:
        return percepts[self.start_frame - 1 if self.active else -1]


class CameraFrozen(Blinding):
    mode = "camera_frozen"

    def source_frame(self, frame: int) -> int:
        return self.start_frame - 1 if self.active_at(frame / self.scene.fps) else frame


class CameraBlackout(Blinding):
    mode = "camera_blackout"

    def degrade(self, image: Image, time: float) -> Image:
        return np.zeros_like(image) if self.active_at(time) else image


class CameraBlurred(Blinding):
    mode = "camera_blurred"

    def draw(self) -> None:
        super().draw()
        self.blur = self.size((0.03, 0.05), (0.012, 0.02)) * self.scene.size

    def degrade(self, image: Image, time: float) -> Image:
        return gaussian_filter(image, (self.blur, self.blur, 0)) if self.active_at(time) else image


class CameraLag(Fault):
    mode = "camera_lag"
    category = "sensing_actuation"
    signs = (signs.picture_changed,)

    def draw(self) -> None:
        self.start = self.until_held(0.45)
        self.lag = round(self.size((1.2, 1.8), (0.5, 0.9)) * self.scene.fps)

    def source_frame(self, frame: int) -> int:
        return min(frame, max(frame - self.lag, self.start_frame - 1))

    def perceive(self, percepts: list[Percept]) -> Percept:
        return percepts[self.source_frame(len(percepts) - 1)]


class CameraKnocked(Fault):
    mode = "camera_knocked"
    category = "sensing_actuation"
    signs = (signs.picture_changed,)

    def draw(self) -> None:
        self.start = self.until_held(0.6)
        self.turn = np.radians(self.size((15, 25), (6, 11))) * self.direction()

    def disturb(self) -> None:
        self.scene.knock_camera(self.turn * self.active)

    def perceive(self, percepts: list[Percept]) -> Percept:
        """The controller takes the camera's aim to be unchanged, and knows how high things are."""
        camera = self.scene.state.camera
        unturn = Rotation.from_rotvec(-self.scene.state.camera_knock).as_matrix()

        def misread(point: Vector) -> Vector:
            return np.append((camera.position + camera.rotation @ unturn @ camera.local(point))[:2], point[2])

        true = percepts[-1]
        return replace(true, cube=misread(true.cube), goal=misread(true.goal)) if self.active else true


FAULTS = (CameraFrozen, CameraBlackout, CameraBlurred, CameraLag, CameraKnocked)
